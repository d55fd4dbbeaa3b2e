/* SPDX-License-Identifier: GPL-2.0 */
#ifndef FERRY_STACK_H
#define FERRY_STACK_H

/* stack.rs declares it too. */
int ferry_check_stack(void);

#endif

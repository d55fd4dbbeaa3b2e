/* SPDX-License-Identifier: GPL-2.0 */
/* What the modules that stall a work item of the RDMA core have in common. */
#ifndef FERRY_TESTS_STALL_H
#define FERRY_TESTS_STALL_H

#include <linux/kprobes.h>
#include <linux/module.h>

#define STALL_MS 1500

static bool stalling;
module_param(stalling, bool, 0444);
MODULE_PARM_DESC(stalling, "The work is being stalled");

static unsigned int too_early;
module_param(too_early, uint, 0444);
MODULE_PARM_DESC(too_early, "Calls that met the stalled work");

/* Only a probe that has this may change the instruction pointer. */
static void nothing(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

static int count(struct kprobe *probe, struct pt_regs *regs)
{
	too_early += READ_ONCE(stalling);
	return 0;
}

#endif

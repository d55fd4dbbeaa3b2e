/* SPDX-License-Identifier: GPL-2.0 */
/* What count.c calls in QEMU. Debian ships no qemu-plugin.h. */
#include <stddef.h>
#include <stdint.h>

#define PLUGIN_VERSION 4

struct qemu_plugin_tb;
uint64_t qemu_plugin_tb_vaddr(const struct qemu_plugin_tb *tb);
size_t qemu_plugin_tb_n_insns(const struct qemu_plugin_tb *tb);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id,
					   void (*call)(uint64_t id, struct qemu_plugin_tb *tb));
void qemu_plugin_register_vcpu_tb_exec_cb(struct qemu_plugin_tb *tb,
					  void (*call)(unsigned int cpu, void *data),
					  int registers, void *data);

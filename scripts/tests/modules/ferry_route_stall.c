// SPDX-License-Identifier: GPL-2.0
/*
 * Stalls the end of each route query of rdma_cm, and counts the removals of a
 * device that reach rdma_cm meanwhile.
 */

#include <linux/delay.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/workqueue.h>

#include "stall.h"

static void run_late(struct work_struct *work)
{
	WRITE_ONCE(stalling, true);
	msleep(STALL_MS);
	work->func(work);
	WRITE_ONCE(stalling, false);
}

/* A probe cannot sleep, and one that spins would hold the removal up by itself. */
static int divert(struct kprobe *probe, struct pt_regs *regs)
{
	if (READ_ONCE(stalling))
		return 0;
	instruction_pointer_set(regs, (unsigned long)run_late);
	return 1;
}

static struct kprobe query = {
	.symbol_name = "cma_work_handler",
	.pre_handler = divert,
	.post_handler = nothing,
};

static struct kprobe removal = { .symbol_name = "cma_remove_one", .pre_handler = count };
static struct kprobe *probes[] = { &query, &removal };

static int __init route_stall_init(void)
{
	return register_kprobes(probes, ARRAY_SIZE(probes));
}
module_init(route_stall_init);

static void __exit route_stall_exit(void)
{
	unregister_kprobes(probes, ARRAY_SIZE(probes));
	while (READ_ONCE(stalling))
		msleep(20);
}
module_exit(route_stall_exit);

MODULE_DESCRIPTION("Stalls rdma_cm's route queries, for Ferry's tests");
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: GPL-2.0
/*
 * Stalls the work with which ib_cm follows up an rdma_notify(), and counts the
 * disconnects that overtake it.
 */

#include <linux/delay.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/workqueue.h>

#include "stall.h"

static bool notified;

static int note(struct kprobe *probe, struct pt_regs *regs)
{
	WRITE_ONCE(notified, true);
	return 0;
}

static atomic_t running;

static void run_late(struct work_struct *work)
{
	WRITE_ONCE(stalling, true);
	msleep(STALL_MS);
	WRITE_ONCE(stalling, false);
	work->func(work);
	atomic_dec(&running);
}

/* A probe cannot sleep. */
static int divert(struct kprobe *probe, struct pt_regs *regs)
{
	if (!xchg(&notified, false))
		return 0;
	atomic_inc(&running);
	instruction_pointer_set(regs, (unsigned long)run_late);
	return 1;
}

/* iw_cm has a function of the same name. */
static struct kprobe work = {
	.symbol_name = "ib_cm:cm_work_handler",
	.pre_handler = divert,
	.post_handler = nothing,
};

static struct kprobe notify = { .symbol_name = "ib_cm_notify", .pre_handler = note };
static struct kprobe disconnect = { .symbol_name = "ib_send_cm_dreq", .pre_handler = count };
static struct kprobe *probes[] = { &work, &notify, &disconnect };

static int __init notify_stall_init(void)
{
	return register_kprobes(probes, ARRAY_SIZE(probes));
}
module_init(notify_stall_init);

static void __exit notify_stall_exit(void)
{
	unregister_kprobes(probes, ARRAY_SIZE(probes));
	while (atomic_read(&running))
		msleep(20);
}
module_exit(notify_stall_exit);

MODULE_DESCRIPTION("Stalls ib_cm after an rdma_notify(), for Ferry's tests");
MODULE_LICENSE("GPL");

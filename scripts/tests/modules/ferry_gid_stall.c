// SPDX-License-Identifier: GPL-2.0
/*
 * Stalls whoever gives back a GID entry, as a host that takes a CPU away
 * would, and counts the entries whose device was unregistered meanwhile.
 */

#include <linux/delay.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define STALL_MS 100

static unsigned int stalled;
module_param(stalled, uint, 0444);
MODULE_PARM_DESC(stalled, "Calls that were stalled");

static unsigned int too_late;
module_param(too_late, uint, 0444);
MODULE_PARM_DESC(too_late, "Those that outlasted their device's registration");

static int stall(struct kprobe *probe, struct pt_regs *regs)
{
	const struct ib_gid_attr *entry = (void *)regs_get_kernel_argument(regs, 0);

	stalled++;
	mdelay(STALL_MS);
	/* RCU keeps even a released device readable, since a probe is not preempted. */
	if (!refcount_read(&entry->device->refcount))
		too_late++;
	return 0;
}

static struct kprobe probe = {
	.symbol_name = "rdma_put_gid_attr",
	.pre_handler = stall,
};

static int __init gid_stall_init(void)
{
	return register_kprobe(&probe);
}
module_init(gid_stall_init);

static void __exit gid_stall_exit(void)
{
	unregister_kprobe(&probe);
}
module_exit(gid_stall_exit);

MODULE_DESCRIPTION("Stalls the release of GID entries, for Ferry's tests");
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: GPL-2.0
/*
 * Makes functions report EIO after they have done their work. The caller takes
 * its path for a failure, and the rest of the kernel stays in order.
 */

#include <linux/kprobes.h>
#include <linux/module.h>

#define MAX_FUNCTIONS 4

static char *functions[MAX_FUNCTIONS];
static int count;
module_param_array(functions, charp, &count, 0444);
MODULE_PARM_DESC(functions, "Names of functions that return an int");

static struct kretprobe probes[MAX_FUNCTIONS];
static struct kretprobe *list[MAX_FUNCTIONS];

static int fail(struct kretprobe_instance *call, struct pt_regs *regs)
{
	regs_set_return_value(regs, -EIO);
	return 0;
}

static int __init false_failure_init(void)
{
	for (int i = 0; i < count; i++) {
		probes[i].kp.symbol_name = functions[i];
		probes[i].handler = fail;
		list[i] = &probes[i];
	}
	return register_kretprobes(list, count);
}
module_init(false_failure_init);

static void __exit false_failure_exit(void)
{
	unregister_kretprobes(list, count);
}
module_exit(false_failure_exit);

MODULE_DESCRIPTION("Makes functions report a failure, for Ferry's tests");
MODULE_LICENSE("GPL");

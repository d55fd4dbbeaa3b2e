// SPDX-License-Identifier: GPL-2.0
/*
 * Refuses an ib_core other than the one that Ferry was built for. Without
 * CONFIG_MODVERSIONS the kernel links the two, whatever their structures are.
 */
#define pr_fmt(fmt) "ferry: " fmt

#include <linux/hex.h>
#include <linux/kasan.h>
#include <linux/kobject.h>
#include <linux/module.h>
#include <linux/panic.h>
#include <linux/string.h>
#include <linux/stringify.h>

#include "stack.h"

/* "kernel", the build ID of an out-of-tree ib_core, or "unknown" for any such. */
#ifndef FERRY_IB_CORE
#define FERRY_IB_CORE kernel
#endif
#define BUILT_FOR __stringify(FERRY_IB_CORE)

MODULE_INFO(ib_core, BUILT_FOR);

#ifdef MODULE
/* Few kernels keep a module's ID in struct module, but its note stays among its constants. */
static bool has_build_id(const struct module *module, const u8 *id, size_t size)
{
	const struct module_memory *constants = &module->mem[MOD_RODATA];
	bool found = false;

	/* The search crosses the red zones between them. */
	kasan_disable_current();
	for (size_t at = 0; !found && at + size <= constants->size; at += sizeof(u32))
		found = !memcmp(constants->base + at, id, size);
	kasan_enable_current();
	return found;
}

/* @core is NULL if it is built in. */
static const char *mismatch(const struct module *core)
{
	bool out_of_tree = core && test_bit(TAINT_OOT_MODULE, &core->taints);
	u8 id[sizeof(BUILT_FOR) / 2];

	if (!strcmp(BUILT_FOR, "kernel"))
		return out_of_tree ? "the kernel's ib_core, but an out-of-tree one" : NULL;
	if (!out_of_tree)
		return "an out-of-tree ib_core, but the kernel's";
	if (!hex2bin(id, BUILT_FOR, sizeof(id)) && !has_build_id(core, id, sizeof(id)))
		return "one out-of-tree ib_core, but another";
	return NULL;
}

int ferry_check_stack(void)
{
	struct kset *modules = THIS_MODULE->mkobj.kobj.kset;
	struct kobject *core;
	const char *why;

	if (!IS_ENABLED(CONFIG_SYSFS))
		return 0;

	/* Ferry uses its symbols, so the module stays. */
	core = kset_find_obj(modules, "ib_core");
	why = mismatch(core ? container_of(core, struct module_kobject, kobj)->mod : NULL);
	kobject_put(core);
	if (!why)
		return 0;

	pr_err("built for %s is loaded: run `ferry doctor`\n", why);
	return -ENOEXEC;
}
#else
int ferry_check_stack(void)
{
	return 0;
}
#endif

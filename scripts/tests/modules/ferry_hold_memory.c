// SPDX-License-Identifier: GPL-2.0
/* Holds memory for a region on each device, which the task that loads it allocates. */

#include <linux/err.h>
#include <linux/module.h>
#include <rdma/ferry.h>

static unsigned long mib;
module_param(mib, ulong, 0444);

static struct ferry_device *devices[2];
static struct ferry_mem *held[ARRAY_SIZE(devices)];
static unsigned int count;

static void added(struct ferry_client *client, struct ferry_device *dev, void *ctx)
{
	if (count < ARRAY_SIZE(devices))
		devices[count++] = ferry_device_get(dev);
}

static void let_go(void)
{
	while (count--) {
		ferry_mem_put(IS_ERR(held[count]) ? NULL : held[count]);
		ferry_device_put(devices[count]);
	}
}

static int __init ferry_hold_memory_init(void)
{
	const struct ferry_client_ops ops = { .device_added = added };
	struct ferry_client *client = ferry_client_register(&ops, NULL);
	int i, err = 0;

	if (IS_ERR(client))
		return PTR_ERR(client);
	ferry_client_unregister(client);
	for (i = 0; i < count && !err; i++) {
		held[i] = ferry_mem_alloc(devices[i], mib << 20);
		err = PTR_ERR_OR_ZERO(held[i]);
	}
	if (err)
		let_go();
	return err;
}
module_init(ferry_hold_memory_init);
module_exit(let_go);

MODULE_DESCRIPTION("Holds memory for Ferry's regions");
MODULE_LICENSE("GPL");

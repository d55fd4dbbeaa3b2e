// SPDX-License-Identifier: GPL-2.0
/* Devices that look as much like an Innova adapter's PCI function as a test asks. */

#include <linux/mlx5/driver.h>

#include "fake.h"

struct parent {
	struct device dev;
	struct device_driver driver;
	struct mlx5_core_dev core;
	struct mlx5_hca_cap general;
};

static void release(struct device *dev)
{
	kvfree(container_of(dev, struct parent, dev));
}

struct device *ferry_mlx5_fake_parent_new(const struct ferry_mlx5_fake_parent *kind)
{
	struct parent *parent = kvzalloc_obj(*parent);
	void *caps;

	if (!parent)
		return NULL;

	device_initialize(&parent->dev);
	parent->dev.release = release;
	parent->dev.bus = kind->pci ? &pci_bus_type : NULL;
	parent->driver.name = kind->driver;
	parent->dev.driver = kind->driver ? &parent->driver : NULL;
	dev_set_drvdata(&parent->dev, kind->has_data ? &parent->core : NULL);

	parent->core.caps.hca[MLX5_CAP_GENERAL] = &parent->general;
	MLX5_SET(cmd_hca_cap, parent->general.cur, fpga, kind->has_fpga);
	caps = parent->core.caps.fpga;
	MLX5_SET(fpga_cap, caps, fpga_id, kind->fpga_id);
	MLX5_SET(fpga_cap, caps, fpga_device, 0xffffff);
	MLX5_SET(fpga_cap, caps, shell_caps.max_num_qps, kind->max_qps);
	MLX5_SET(fpga_cap, caps, image_version, 0x01020304);
	MLX5_SET(fpga_cap, caps, ieee_vendor_id, 0x050607);
	MLX5_SET(fpga_cap, caps, sandbox_product_id, 0x0809);
	MLX5_SET(fpga_cap, caps, sandbox_product_version, 0x0a0b);
	return &parent->dev;
}

// SPDX-License-Identifier: GPL-2.0

#include "shims.h"

bool ferry_mlx5_shim_dev_is_pci(const struct device *dev)
{
	return dev_is_pci(dev);
}

const char *ferry_mlx5_shim_driver_name(const struct device *dev)
{
	return dev_driver_string(dev);
}

struct mlx5_core_dev *ferry_mlx5_shim_core_dev(const struct device *dev)
{
	return dev_get_drvdata(dev);
}

bool ferry_mlx5_shim_has_fpga(const struct mlx5_core_dev *core)
{
	return MLX5_CAP_GEN(core, fpga);
}

void ferry_mlx5_shim_fpga_caps(const struct mlx5_core_dev *core, u32 *caps)
{
	memcpy(caps, core->caps.fpga, MLX5_ST_SZ_BYTES(fpga_cap));
}

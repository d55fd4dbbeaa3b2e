/* SPDX-License-Identifier: GPL-2.0 */
/* What bindgen reads, with shims for the macros and fields of mlx5_core. */

#ifndef FERRY_MLX5_SHIMS_H
#define FERRY_MLX5_SHIMS_H

#include <linux/if_ether.h>
#include <linux/mlx5/driver.h>
#include <linux/mlx5/vport.h>

#if IS_BUILTIN(CONFIG_KUNIT)
#include "../tests/fake.h"
#endif

bool ferry_mlx5_shim_dev_is_pci(const struct device *dev);
const char *ferry_mlx5_shim_driver_name(const struct device *dev);
struct mlx5_core_dev *ferry_mlx5_shim_core_dev(const struct device *dev);
bool ferry_mlx5_shim_has_fpga(const struct mlx5_core_dev *core);
void ferry_mlx5_shim_fpga_caps(const struct mlx5_core_dev *core, u32 *caps);

#endif

# SPDX-License-Identifier: GPL-2.0
# The out-of-tree build. In a kernel tree, Kconfig sets the option instead.

export CONFIG_INFINIBAND_FERRY := m
ifneq ($(filter y,$(CONFIG_MLX5_FPGA) $(and $(CONFIG_PCI),$(CONFIG_KUNIT))),)
export CONFIG_INFINIBAND_FERRY_MLX5 := m
endif
export CONFIG_INFINIBAND_FERRY_SIM := m
export FERRY_INCLUDE := $(abspath $(src))/include
export FERRY_RELEASE := $(shell sed -n 's/^version = //p' $(src)/samples/cli/Cargo.toml)
export FERRY_CLIENT := $(abspath $(src))/drivers/infiniband/ulp/ferry/Makefile.client

# The RDMA stack that the kernel will run. Cleaning reads no configuration, and needs none.
ifdef CONFIG_CC_VERSION_TEXT
export FERRY_STACK := $(shell $(src)/scripts/package/find-stack $(objtree))
ifneq ($(.SHELLSTATUS),0)
$(error Ferry has no RDMA stack to build for)
endif
include $(src)/drivers/infiniband/ulp/ferry/Makefile.stack
endif

# For Makefile.client.
always-y += stack_generated.txt
filechk_stack = echo '$(FERRY_STACK)'
$(obj)/stack_generated.txt: FORCE
	$(call filechk,stack)

# All that differs between series of Linux. A copy in a kernel tree does without.
backports := drivers/infiniband/ulp/ferry/sys/backports
obj-m += $(backports)/
subdir-rustflags-y += -L $(backports) --extern=kernel=$(backports)/libferry_backports.rmeta
export FERRY_BACKPORTS := $(abspath $(src))/$(backports)
drivers/infiniband/sw/ferry_sim drivers/infiniband/ulp/ferry: $(backports)

obj-$(if $(filter 1,$(SAMPLES)),m) += drivers/infiniband/sw/ferry_sim/
obj-m += drivers/infiniband/ulp/ferry/

# Directories of modules that use Ferry. Those in `samples` need SAMPLES=1.
clients :=
clients += drivers/infiniband/ulp/ferry_mlx5
samples := samples/modules
samples += scripts/tests/modules
samples += scripts/bench/modules

obj-m += $(addsuffix /,$(clients))
obj-$(if $(filter 1,$(SAMPLES)),m) += $(addsuffix /,$(samples))

# They compile against metadata that Ferry's own build writes.
$(clients) $(samples): drivers/infiniband/ulp/ferry
samples/modules: drivers/infiniband/ulp/ferry_mlx5

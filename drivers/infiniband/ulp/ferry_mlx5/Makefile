# SPDX-License-Identifier: GPL-2.0

include $(src)/../ferry/Makefile.client

obj-$(CONFIG_INFINIBAND_FERRY_MLX5) += ferry_mlx5.o
ferry_mlx5-y := ferry_mlx5_crate.o sys/shims.o exports_generated.o
ifeq ($(CONFIG_KUNIT),y)
ferry_mlx5-y += $(addprefix tests/fake_,firmware.o parent.o qp.o wire.o)
endif

generated := sys/bindings_generated.rs
include $(src)/../../Makefile.bindgen

$(obj)/ferry_mlx5_crate.o: export FERRY_MLX5_OBJ := $(abspath $(obj))
$(obj)/ferry_mlx5_crate.o: $(src)/ferry_mlx5.rs $(obj)/$(generated) FORCE
	+$(call if_changed_rule,rustc_o_rs)

$(obj)/$(generated): $(src)/sys/shims.h $(src)/sys/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

# Other modules compile against the crate's metadata: see Makefile.client.
RUSTFLAGS_ferry_mlx5_crate.o += --emit=metadata=$(obj)/libferry_mlx5.rmeta
clean-files += libferry_mlx5.rmeta
exported := $(addprefix $(obj)/,ferry_mlx5_crate.o sys/shims.o)
include $(src)/../ferry/Makefile.exports

# SPDX-License-Identifier: GPL-2.0

obj-$(CONFIG_INFINIBAND_FERRY_SIM) += ferry_sim.o
ferry_sim-y := ferry_sim_crate.o sys/shims.o

generated := sys/bindings_generated.rs
include $(src)/../../Makefile.bindgen
CFLAGS_sys/shims.o += $(backports_shims)

$(obj)/ferry_sim_crate.o: export FERRY_SIM_OBJ := $(abspath $(obj))
$(obj)/ferry_sim_crate.o: $(src)/ferry_sim.rs $(obj)/$(generated) FORCE
	+$(call if_changed_rule,rustc_o_rs)

$(obj)/$(generated): $(src)/sys/shims.h $(src)/sys/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

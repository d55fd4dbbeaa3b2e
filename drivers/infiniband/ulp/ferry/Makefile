# SPDX-License-Identifier: GPL-2.0

FERRY_INCLUDE ?= $(srctree)/include

# The crate root cannot be ferry.o, which is the name of the linked module.
obj-$(CONFIG_INFINIBAND_FERRY) += ferry.o
ferry-y := ferry_crate.o sys/shims.o sys/stack.o exports_generated.o
ferry-y += capi/exports_generated.o
ferry-$(CONFIG_TRACEPOINTS) += sys/events.o
ccflags-y += -I $(FERRY_INCLUDE)

# define_trace.h includes sys/events.h again.
CFLAGS_sys/events.o += -I $(src)

generated := sys/bindings_generated.rs uapi/uapi_generated.rs
generated += capi/header_generated.rs
include $(src)/../../Makefile.bindgen
CFLAGS_sys/shims.o += $(backports_shims) $(if $(FERRY_RELEASE),-DFERRY_RELEASE='$(FERRY_RELEASE)')

$(obj)/ferry_crate.o: export FERRY_OBJ := $(abspath $(obj))
$(obj)/ferry_crate.o: $(src)/ferry.rs $(addprefix $(obj)/,$(generated)) FORCE
	+$(call if_changed_rule,rustc_o_rs)

$(obj)/sys/bindings_generated.rs: $(src)/sys/shims.h $(src)/sys/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

$(obj)/uapi/uapi_generated.rs: $(FERRY_INCLUDE)/uapi/rdma/ferry.h \
		$(src)/uapi/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

$(obj)/capi/header_generated.rs: $(FERRY_INCLUDE)/rdma/ferry.h \
		$(src)/capi/bindgen_parameters FORCE
	$(call if_changed_dep,bindgen)

# Every function of the C API's header is exported.
quiet_cmd_capi_exports = EXPORTS $@
      cmd_capi_exports = { echo '$(pound)include <linux/export.h>'; \
	echo '$(pound)include <rdma/ferry.h>'; \
	grep -oE 'pub fn \w+' $< | sed -n 's/pub fn \(.*ferry_.*\)/EXPORT_SYMBOL_GPL(\1);/p'; } > $@

targets += capi/exports_generated.c
$(obj)/capi/exports_generated.c: $(obj)/capi/header_generated.rs FORCE
	$(call if_changed,capi_exports)

# Other modules compile against the crate's metadata: see Makefile.client.
RUSTFLAGS_ferry_crate.o += --emit=metadata=$(obj)/libferry.rmeta
clean-files += libferry.rmeta

# rustc may compile any generic or inline function into the client, and from
# there it can call any global function of the crate, or any shim.
exported := $(addprefix $(obj)/,ferry_crate.o sys/shims.o)

include $(src)/Makefile.exports

# FERRY_RUSTDOC=dir also writes the documentation of the public API there.
ifdef FERRY_RUSTDOC
quiet_cmd_rustdoc = RUSTDOC $<
      cmd_rustdoc = FERRY_OBJ=$(abspath $(obj)) RUST_MODFILE=$(obj)/ferry \
	OBJTREE=$(abspath $(objtree)) \
	$(RUSTDOC) $(filter-out --remap-path-%,$(rust_flags)) -Dwarnings -Zunstable-options \
		-Zcrate-attr=no_std -Zcrate-attr='feature($(rust_allowed_features))' \
		--extern kernel --extern pin_init --extern zerocopy --extern zerocopy_derive \
		-L $(objtree)/rust --sysroot=/dev/null --output $(FERRY_RUSTDOC) $<

always-y += rustdoc
$(obj)/rustdoc: private part-of-module := y
$(obj)/rustdoc: $(src)/ferry.rs $(addprefix $(obj)/,$(generated)) FORCE
	+$(call cmd,rustdoc)
endif

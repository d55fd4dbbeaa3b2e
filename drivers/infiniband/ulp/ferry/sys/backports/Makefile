# SPDX-License-Identifier: GPL-2.0
# Finds what this kernel lacks, and builds the crate that adds it.

always-y += ferry_backports.o
targets += lacking_generated.cfg
clean-files += libferry_backports.rmeta probe.rmeta

# Here alone, `kernel` is the kernel's own crate.
rustflags-remove-y += --extern=kernel=%

# Only the metadata is used. Without the object, that would lack the inline functions.
RUSTFLAGS_ferry_backports.o += @$(obj)/lacking_generated.cfg \
	--emit=metadata=$(obj)/libferry_backports.rmeta
$(obj)/ferry_backports.o: $(obj)/lacking_generated.cfg

probe = $(RUSTC) $(rust_flags) --cap-lints allow -Zcrate-attr=no_std --crate-type rlib \
	--extern kernel -L $(objtree)/rust --sysroot=/dev/null --emit=metadata=$(obj)/probe.rmeta $<

# The first run has no probe, so that a broken toolchain is not taken for an old kernel.
quiet_cmd_probes = PROBE   $@
      cmd_probes = $(probe); \
	for name in $$(sed -n 's/^$(pound)\[cfg(\(.*\))\]/\1/p' $<); do \
		$(probe) --cfg $$name 2>/dev/null || echo --cfg=lacks_$$name; \
	done > $@

$(obj)/lacking_generated.cfg: $(src)/probes.rs $(objtree)/rust/libkernel.rmeta FORCE
	+$(call if_changed,probes)

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# shellcheck disable=SC2154 # From kernels.sh.
# The `vendor` kernel: the stock one under a second RDMA stack. That is the kernel's own, with other
# layouts, built out of tree and installed where MLNX_OFED puts its modules and headers.

# vendor_headers DIR
vendor_headers() {
	mkdir -p "$1"/include/{linux,uapi}
	cp -r "$kernel_source/include/rdma" "$1/include/"
	cp -r "$kernel_source/include/uapi/rdma" "$1/include/uapi/"
	# Like MLNX_OFED's, they need a compat header, wrap some of the kernel's, and add their own.
	echo '#define VENDOR_WORDS 3' >"$1/include/linux/compat-2.6.h"
	echo '#include_next <linux/slab.h>' >"$1/include/linux/slab.h"
	printf '%s\n' 'struct ib_vendor { unsigned long words[VENDOR_WORDS]; };' \
		'extern int ib_vendor_only;' >"$1/include/rdma/ib_verbs_vendor.h"
	sed -i -E -e '/^#define IB_VERBS_H/a #include <rdma/ib_verbs_vendor.h>' \
		-e '/^struct (ib_(device|pd|cq|qp|mr)|rdma_cm_id) \{/a struct ib_vendor vendor;' \
		"$1"/include/rdma/{ib_verbs,rdma_cm}.h
}

prepare_vendor() {
	local stock=$kernel_cache/stock work=$kernel_dir/work release stack modules
	release=$(<"$kernel_packages/release")
	stack=$kernel_dir/usr/src/ofa_kernel/x86_64/$release
	modules=$kernel_dir/lib/modules/$release
	rm -rf "$kernel_dir"
	mkdir -p "$work" "$kernel_dir/lib"
	ln -s ../stock/{build,vmlinuz} "$kernel_dir/"
	cp -al "$stock/lib/modules" "$kernel_dir/lib/"
	rm -r "$modules/updates"

	vendor_headers "$stack"
	cp -r "$kernel_source"/drivers/infiniband/{core,sw/rxe,sw/siw} "$work/"
	echo 'int ib_vendor_only; EXPORT_SYMBOL(ib_vendor_only);' >>"$work/core/verbs.c"
	cat >"$work/Kbuild" <<-END
		LINUXINCLUDE := -I$stack/include -I$stack/include/uapi \$(LINUXINCLUDE)
		subdir-ccflags-y := -include linux/compat-2.6.h -I$work/core -O1 -g0
		obj-m := core/ rxe/ siw/
	END
	make -C "$stock/build" M="$work" "${kernel_flags[@]}" -j"$jobs" CONFIG_RDMA_SIW=m \
		CONFIG_INFINIBAND_USER_MAD= CONFIG_DEBUG_INFO_BTF_MODULES=
	cp "$work/Module.symvers" "$stack/"
	install -D -m 644 -t "$modules/updates/dkms" "$work"/*/*.ko
	# Compressed, as DKMS leaves them.
	xz -0 --check=crc32 "$modules"/updates/dkms/*.ko
	rm -r "$work"
	depmod -b "$kernel_dir" "$release"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The kernels `stock`, `debug` and `vendor`. Sourced inside the build root.
#
# Each is a directory in the cache with `build` (what KDIR wants), `vmlinuz` and
# `lib/modules/RELEASE`.

# shellcheck source=scripts/env/mirror.sh
. /src/scripts/env/mirror.sh
# shellcheck source=scripts/package/kernel.sh
. /src/scripts/package/kernel.sh
# shellcheck source=scripts/env/vendor.sh
. /src/scripts/env/vendor.sh

debug_configs=(/src/.config.fragment /src/scripts/config/debug-kernel.config)
jobs=$(nproc)

# KASAN leaves this code alone, as it touches nothing that a driver allocates. The checks slow both
# its build and the start of each program in the guest.
without_kasan=(arch/x86/% block/% drivers/{acpi,char,pci,pnp,tty,virtio}/% fs/{9p,netfs,proc}/%
	kernel/{bpf,cgroup,events,irq,module,power,printk,trace}/% mm/%
	net/{8021q,9p,ipv4,ipv6,packet,sched,unix}/%
	# Lockdep and the stack traces of KASAN and kmemleak run through these all the time.
	kernel/{context_tracking,extable,stacktrace,rcu/tree,rcu/update})
# But Ferry pins pages, charges cgroups and passes its own tables to these.
with_kasan=(mm/{gup,memcontrol,page_counter,util,vmalloc})

unpack_source() {
	rm -rf "$kernel_source"
	mkdir "$kernel_source"
	dpkg-deb --fsys-tarfile "$kernel_packages"/linux-source-*.deb |
		tar -xO --wildcards './usr/src/linux-source-*.tar.xz' |
		tar -xJ -C "$kernel_source" --strip-components=1 --no-same-owner
}

prepare_stock() {
	local unpacked=$kernel_dir/packages release headers package
	release=$(<"$kernel_packages/release")
	headers=$unpacked/usr/src/linux-headers-$release
	rm -rf "$unpacked" "${kernel_dir:?}/lib"
	mkdir -p "$kernel_dir"/{build,lib/modules} "$unpacked"
	for package in "$kernel_packages"/linux-{binary,modules,headers}-*.deb; do
		dpkg-deb -x "$package" "$unpacked"
	done

	remake_metadata "$headers" "$kernel_source" "$kernel_dir/build" "${kernel_flags[@]}" -j"$jobs"

	cp "$(find "$unpacked" -type f -name 'vmlinuz*' -print -quit)" "$kernel_dir/vmlinuz"
	mv "$unpacked/usr/lib/modules/$release" "$kernel_dir/lib/modules/"
	rm -rf "$unpacked"

	# Debian leaves siw out.
	rm -rf "$kernel_dir/siw"
	cp -r "$kernel_source/drivers/infiniband/sw/siw" "$kernel_dir/siw"
	make -C "$kernel_dir/build" M="$kernel_dir/siw" "${kernel_flags[@]}" -j"$jobs" CONFIG_RDMA_SIW=m
	install -D -t "$kernel_dir/lib/modules/$release/updates" "$kernel_dir/siw/siw.ko"
	depmod -b "$kernel_dir" "$release"
}

# prepare_rnbd DIR: builds rnbd and its transport, RTRS. rnbd finds the latter's header through the
# stock build's link to the source.
prepare_rnbd() {
	local parts=(drivers/infiniband/ulp/rtrs drivers/block/rnbd)
	rm -rf "$1"
	mkdir -p "$1/source"
	copy_sources "$kernel_source" "$1/source" "${parts[@]}"
	printf 'obj-m += %s/\n' "${parts[@]}" >"$1/source/Kbuild"
	make -C "$kernel_dir/build" M="$1/source" "${kernel_flags[@]}" -j"$jobs" \
		CONFIG_INFINIBAND_RTRS{,_CLIENT,_SERVER}=m CONFIG_BLK_DEV_RNBD_{CLIENT,SERVER}=m
	find "$1/source" -name '*.ko' -exec cp -t "$1" {} +
	rm -rf "$1/source"
}

# configure BUILD FRAGMENT...: gives BUILD the smallest configuration that has the fragments'
# options. The caller's array `make` is the kernel's make for BUILD.
configure() {
	local build=$1 option
	shift
	mkdir -p "$build"
	# Without EXPERT, much cannot be turned off. PROC_SYSCTL is how Linux 7.2 is asked for SYSCTL.
	printf 'CONFIG_%s=y\n' EXPERT PROC_SYSCTL | cat - "$@" >"$build/wanted.config"
	"${make[@]}" KCONFIG_ALLCONFIG="$build/wanted.config" allnoconfig
	# Kconfig drops an option with unmet dependencies without a word.
	while read -r option; do
		grep -qxF "$option" "$build/.config" || die "the kernel did not get $option"
	done < <(grep -h '^CONFIG_' "$@")
}

prepare_debug() {
	local build=$kernel_dir/build
	local make=(make -C "$kernel_source" O="$build" "${kernel_flags[@]}" -j"$jobs")
	local file="\$(filter-out ${with_kasan[*]},\$(obj)/\$(target-stem))"
	configure "$build" "${debug_configs[@]}"
	# Each entry has three files in sysfs for each network namespace. With rxe's 1,024, making and
	# removing those is most of what the debug guest does. Debian's rxe is not built from here.
	sed -i -E '/RXE_PORT_GID_TBL_LEN\s*=/ s/[0-9]+/32/' \
		"$kernel_source/drivers/infiniband/sw/rxe/rxe_param.h"
	# In the environment, so that a directory that turns KASAN off itself still can.
	KASAN_SANITIZE="\$(if \$(filter ${without_kasan[*]},$file),n)" "${make[@]}" bzImage modules
	"${make[@]}" INSTALL_MOD_PATH="$kernel_dir" modules_install
	cp "$build/arch/x86/boot/bzImage" "$kernel_dir/vmlinuz"
}

# need_source: unpacks the source of SERIES if need be; sets kernel_cache and kernel_source.
need_source() {
	need_packages
	kernel_cache=/cache/linux-$(tr -c '[:alnum:].\n' - <"$kernel_packages/version")
	kernel_source=$kernel_cache/source
	cached "$kernel_source" "Unpacking the kernel source" unpack_source
}

# need_kernel stock|debug|vendor: makes that kernel if need be; sets kernel_dir, kernel_flags,
# and kernel_name, which tells it from the other series'.
need_kernel() {
	local description
	[[ $1 == @(stock|debug|vendor) ]] || die "KERNEL must be stock, debug or vendor, not '$1'"
	need_source
	case $1 in
	stock)
		kernel_dir=$kernel_cache/stock
		kernel_flags=(CC=x86_64-linux-gnu-gcc-14 KERNELRELEASE="$(<"$kernel_packages/release")")
		description="Preparing Debian's kernel for Rust modules (about 3 minutes, once)"
		;;
	debug)
		kernel_dir=$kernel_cache/debug-$(grep -h ^CONFIG_ "${debug_configs[@]}" | sort |
			cat - <(echo "${without_kasan[@]}" "${with_kasan[@]}") | digest)
		kernel_flags=(LLVM=1)
		description="Building the debug kernel (10 to 15 minutes on 2 cores, once)"
		;;
	vendor)
		need_kernel stock
		kernel_dir=$kernel_cache/vendor-$(digest </src/scripts/env/vendor.sh)
		kernel_flags+=(FERRY_ROOT="$kernel_dir")
		description="Building a second RDMA stack (about a minute, once)"
		;;
	esac
	cached "$kernel_dir" "$description" "prepare_$1"
	# shellcheck disable=SC2034 # For the caller.
	kernel_name=$1-$series
}

# need_rnbd: builds rnbd for the stock kernel if need be; sets rnbd_dir, which has the modules.
need_rnbd() {
	need_kernel stock
	rnbd_dir=$kernel_cache/rnbd
	cached "$rnbd_dir" "Building rnbd, which Debian leaves out (once)" prepare_rnbd "$rnbd_dir"
}

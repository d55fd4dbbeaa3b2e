# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# What Ferry needs of a kernel's build directory, and how to make the Rust metadata that a
# headers package may lack. Needs scripts/env/common.sh.

# kernel_option KDIR NAME: prints the value of CONFIG_NAME, without quotes.
kernel_option() {
	sed -n "s/^CONFIG_$2=\"\?\([^\"]*\)\"\?\$/\1/p" "$1/.config"
}

# kernel_release KDIR: prints what `uname -r` does under that kernel.
kernel_release() {
	cut -d '"' -f 2 "$1/include/generated/utsrelease.h"
}

# kernel_version KDIR: prints the version of its source, such as 7.3.8.
kernel_version() {
	sed -n 's|^# Linux/[^ ]* \([0-9.]*\).* Kernel Configuration$|\1|p' "$1/.config"
}

kernel_series() {
	kernel_version "$1" | cut -d . -f 1,2
}

# Prints the series that Ferry is tested on, oldest first.
tested_series() {
	grep -v '^#' "$(dirname "${BASH_SOURCE[0]}")/series"
}

# say_if_untested SERIES
say_if_untested() {
	grep -qxF "$1" <<<"$(tested_series)" ||
		say "Ferry is untested on Linux $1, and will try it. Tested: $(tested_series | xargs)"
}

# debian_version KDIR: prints the version of its Debian package, or nothing.
debian_version() {
	sed -n 's/.*" Debian \(.*\)"/\1/p' "$1/include/generated/package.h" 2>/dev/null || true
}

source_package() {
	echo "linux-source-$(kernel_series "$1")"
}

# source_path KDIR: prints where its source should be, as a directory or a tar file.
source_path() {
	echo "${KSRC:-/usr/src/$(source_package "$1").tar.xz}"
}

# refuse_source KDIR REASON
refuse_source() {
	local version
	version=$(debian_version "$1")
	die "the headers of Linux $(kernel_release "$1") lack the Rust metadata, and $2: install" \
		"$(source_package "$1")${version:+=$version}, or set KSRC to that kernel's source"
}

has_metadata() {
	[[ -e $1/rust/libkernel.rmeta ]]
}

# remake_metadata KDIR SOURCE BUILD [MAKE ARGUMENT...]: makes BUILD a build directory for the
# kernel of KDIR. The same source, configuration and compilers give the same mangled names,
# which is checked against the kernel's own list.
remake_metadata() {
	local headers=$1 source=$2 build=$3 version lost exported missing
	local make=(make -C "$source" O="$build" "${@:4}")
	version=$(awk '/^(VERSION|PATCHLEVEL|SUBLEVEL) =/ { print $3 }' "$source/Makefile" |
		paste -sd .) || true
	[[ $version == "$(kernel_version "$headers")" ]] ||
		refuse_source "$headers" "the source at hand is of version ${version:-unknown}"

	mkdir -p "$build"
	cp "$headers/.config" "$build/"
	"${make[@]}" rustavailable ||
		die "the kernel cannot use this Rust toolchain: install rust-src, bindgen and libclang"
	"${make[@]}" olddefconfig
	# Kconfig drops an option whose tool is missing. That can move a structure's fields, and
	# no symbol's name would show it.
	lost=$(comm -23 <(grep '=[ym]$' "$headers/.config" | sort) <(sort "$build/.config") |
		sed -n '1,3s/=.*//p' | xargs)
	[[ -z $lost ]] || die "the source and tools at hand turn off $lost: install pahole and the" \
		"source and compilers that built Linux $(kernel_release "$headers")"
	"${make[@]}" modules_prepare ||
		die "the kernel's source did not build: install bc, bison, flex, libdw-dev, libelf-dev," \
			"libssl-dev and python3"

	cp "$headers/Module.symvers" "$build/"
	exported=$(awk '$2 ~ /^_R/ && $3 == "vmlinux" { print $2 }' "$build/Module.symvers" | sort)
	missing=$(comm -23 <(echo "$exported") \
		<(nm --defined-only "$build"/rust/*.o | awk 'NF == 3 { print $3 }' | sort -u))
	[[ $exported && -z $missing ]] ||
		refuse_source "$headers" "the source at hand does not give the kernel's Rust symbols"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Debian's kernel packages, from the mirror. Sourced inside the build root.

# shellcheck source=scripts/env/common.sh
. /src/scripts/env/common.sh

# The root is read-only, and the lists are read anew for each download.
apt_options=(-o Dir::State::Lists=/tmp/apt/lists -o Dir::Cache=/tmp/apt -o APT::Sandbox::User=root
	-o Dir::Cache::pkgcache=packages.bin -o Acquire::Languages=none)

# Prints `PACKAGE VERSION` for each kernel package of the mirror.
list_packages() {
	mkdir -p /tmp/apt/lists/partial
	apt-get "${apt_options[@]}" -qq --error-on=any update >&2 || die "cannot read the mirror"
	apt-cache "${apt_options[@]}" pkgnames linux- |
		xargs apt-cache "${apt_options[@]}" madison | awk '{ print $1, $3 }'
}

# Reads list_packages. Prints `SERIES RELEASE VERSION` for each kernel that has all four packages,
# the newest first. They reach and leave the mirror one by one.
complete_kernels() {
	awk '
		{ offered[$1, $2] }
		$1 ~ /^linux-headers-.*deb[0-9]+-amd64$/ { headers[NR] = substr($1, 15) " " $2 }
		END {
			for (line in headers) {
				split(headers[line], kernel)
				release = kernel[1]; version = kernel[2]
				match(release, /^[0-9]+\.[0-9]+/)
				series = substr(release, 1, RLENGTH)
				if (("linux-source-" series, version) in offered &&
				    ("linux-modules-" release, version) in offered &&
				    ("linux-binary-unsigned-" release, version) in offered)
					print series, release, version
			}
		}' | sort -urV
}

# Prints the series that the mirror offers, the newest first.
offered_series() {
	list_packages | complete_kernels | cut -d ' ' -f 1 | uniq
}

# download_kernel SERIES DIR: the packages of its newest kernel, and the files `release` and
# `version`.
download_kernel() {
	local kernels release version
	kernels=$(list_packages | complete_kernels)
	read -r _ release version < <(awk -v series="$1" '$1 "" == series' <<<"$kernels") ||
		die "the mirror has no Linux $1; it has $(cut -d ' ' -f 1 <<<"$kernels" | uniq | xargs)"
	rm -rf "$2"
	mkdir -p "$2"
	cd "$2" || return
	apt-get "${apt_options[@]}" download "linux-source-$1=$version" \
		linux-{headers,modules,binary-unsigned}-"$release=$version"
	echo "$release" >release
	echo "$version" >version
}

choose_default() {
	mkdir -p "$1"
	offered_series | awk 'NR == 1' >"$1/series"
	[[ -s $1/series ]] || die "the mirror has no complete set of kernel packages"
}

# need_packages: downloads the kernel of SERIES if need be; sets `series` and `kernel_packages`.
# The default is the newest at its first use, so that a warm cache needs no network.
need_packages() {
	series=${SERIES:-}
	if [[ -z $series ]]; then
		cached /cache/packages/default "Asking the mirror for its kernels" \
			choose_default /cache/packages/default
		series=$(</cache/packages/default/series)
	fi
	[[ $series =~ ^[0-9]+\.[0-9]+$ ]] || die "SERIES must be two numbers such as 7.2, not '$series'"
	kernel_packages=/cache/packages/$series
	cached "$kernel_packages" "Downloading Linux $series" \
		download_kernel "$series" "$kernel_packages"
}

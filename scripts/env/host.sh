# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Makes Debian roots. Sourced on the host, with `checkout` set.

# shellcheck source=scripts/env/common.sh
. "${checkout:?}/scripts/env/common.sh"

# shellcheck disable=SC2034 # For the callers.
cache=${FERRY_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ferry}
keyring=/usr/share/keyrings/debian-archive-trixie-automatic

has() {
	command -v "$1" >/dev/null
}

# install_host_tools ROOT
install_host_tools() {
	local root=$1 missing=() sudo=()
	has bwrap || missing+=(bubblewrap)
	if [[ ! -e $root.done ]]; then
		has mmdebstrap || missing+=(mmdebstrap)
		((EUID == 0)) || has newuidmap || missing+=(uidmap)
		compgen -G "$keyring.*" >/dev/null || missing+=(debian-archive-keyring)
	fi
	((${#missing[@]})) || return 0

	has apt-get || die "this host has no apt: install ${missing[*]} with its own package manager"
	if ((EUID)); then
		has sudo || die "ask an administrator to run: apt-get install ${missing[*]}"
		sudo=(sudo)
	fi
	say "Installing on the host: ${missing[*]}"
	"${sudo[@]}" apt-get update -qq || say "Some package lists could not be updated"
	"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}" >&2
}

make_root() {
	local root=$1 packages=$2
	shift 2
	rm -rf "$root"
	mkdir "$root"
	# Through a tar stream, so that the files end up owned by the caller.
	# shellcheck disable=SC2016 # The hooks' $1 is the new root.
	mmdebstrap --variant=apt --format=tar --include="$packages" \
		--keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
		--dpkgopt='path-exclude=/usr/share/doc/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' \
		--customize-hook='sed -n "/ trixie /s// trixie-backports /p" "$1/etc/apt/sources.list" \
			>"$1/etc/apt/sources.list.d/backports.list"' \
		"$@" --verbose trixie - ${FERRY_MIRROR:+"$FERRY_MIRROR"} |
		tar -x -C "$root" --no-same-owner --exclude='./dev/*'
	mkdir "$root"/{src,cache,out,job}
	touch "$root"/etc/{hosts,resolv.conf}
}

# need_root ROOT DESCRIPTION PACKAGES [MMDEBSTRAP OPTION...]: makes ROOT if need be. It is a
# Debian 13 with PACKAGES installed, and with backports among its sources.
need_root() {
	install_host_tools "$1"
	cached "$1" "$2" make_root "$1" "${@:3}"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Builds this checkout into /out. Sourced inside the build root.

# shellcheck source=scripts/env/kernels.sh
. /src/scripts/env/kernels.sh

# make_modules DIR [VARIABLE=VALUE...]: builds into DIR, for the kernel that need_kernel chose.
make_modules() {
	local dir=$1
	shift
	mkdir -p "$dir"
	flock "$dir.lock" make -s -C "$kernel_dir/build" M=/src MO="$dir" "${kernel_flags[@]}" \
		-j"$jobs" SAMPLES=1 "$@" modules
}

# make_rustdoc DIR: documents the Rust API in DIR. A warning fails.
make_rustdoc() {
	rm -rf "$1"
	make_modules "/out/$kernel_name" FERRY_RUSTDOC="$1"
}

# make_manual DIR: builds Documentation/ into DIR. A warning fails.
make_manual() {
	sphinx-build -W --keep-going -E -q -b html Documentation "$1"
}

# need_ruff: sets `ruff` to the program. Debian 13 does not have it.
need_ruff() {
	local version=0.17.8
	local dir=/cache/ruff-$version
	# shellcheck disable=SC2034 # For the caller.
	ruff=$dir/bin/ruff
	cached "$dir" "Installing ruff" install_into_venv "$dir" "ruff==$version"
}

# install_into_venv DIR REQUIREMENT
install_into_venv() {
	python3 -m venv --clear --without-pip "$1"
	pip --python "$1/bin/python" install --only-binary :all: "$2"
}

# stage_python DIR: installs the Python module into DIR. From a copy, since pip builds in place.
stage_python() {
	local copy
	copy=$(mktemp -d)
	copy_sources /src "$copy" pyproject.toml samples/python
	pip install --no-index --no-build-isolation --target "$1" "$copy/samples/python"
}

# in_workspace COMMAND...: runs COMMAND in the cargo workspace.
in_workspace() {
	(cd /src/samples/cli && "$@")
}

# stage_modules DIR: builds the modules and copies them to DIR. A guest gets copies, so
# that another build cannot change them under it.
stage_modules() {
	local built=/out/$kernel_name
	say "Building the modules for the $kernel_name kernel"
	make_modules "$built" >&2 || return
	mkdir -p "$1"
	flock "$built.lock" find "$built" -name '*.ko' -exec cp -t "$1" {} +
}

# stage_programs DIR [examples/]NAME...: builds programs of the workspace and copies them to DIR.
stage_programs() {
	local dir=$1 name progress=(--quiet) targets=()
	shift
	for name; do
		[[ $name == examples/* ]] && targets+=(--example "${name#*/}") || targets+=(--bin "$name")
		[[ -e $CARGO_TARGET_DIR/release/$name ]] || progress=()
	done
	say "Building $*"
	mkdir -p "$dir"
	(
		flock 9
		in_workspace cargo build "${progress[@]}" --release --locked --workspace "${targets[@]}" &&
			cp -t "$dir" "${@/#/$CARGO_TARGET_DIR/release/}"
	) 9>/out/cargo.lock
}

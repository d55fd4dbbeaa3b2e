# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# The checks that need no guest. The one named a/b is the function a_b, run in /src.

# Those that wait for a kernel come last.
# shellcheck disable=SC2034 # For scripts/check/run.
host_checks=(
	lint/{rustfmt,shellcheck,abi,docs,api_manual,ruff,mypy,layers,clippy_programs}
	lint/{checkpatch,kernel_doc,providers}
	unit/{cargo,judge,steps,mirror,abi_record,layers,kernel_advice,stack,python,pip_install}
	unit/{session_model,misuse}
	lint/{rustdoc,clippy_stock,clippy_kernel}
)

# sources [FIND TEST...]: the files that people wrote, ended by NULs.
sources() {
	find . \( -name .git -o -name target -o -path ./build \) -prune -o -type f \
		! -name '*_generated.*' ! -name '*.mod.c' \( "$@" \) -print0
}

lint_rustfmt() {
	sources -name '*.rs' | xargs -0 rustfmt --check
}

lint_shellcheck() {
	sources -name '*.sh' -o -perm -u+x | xargs -0 grep -lZE '^(#!.*sh$|# shellcheck shell=)' |
		xargs -0 shellcheck --external-sources
}

lint_ruff() {
	local files options=(--config scripts/check/ruff.toml --no-cache)
	need_ruff
	mapfile -d '' files < <(
		sources -name '*.py'
		sources ! -name '*.py' -perm -u+x | xargs -0 grep -lZ '^#!.*python3$'
	)
	# shellcheck disable=SC2154 # From build.sh.
	"$ruff" check "${options[@]}" "${files[@]}"
	"$ruff" format --diff "${options[@]}" "${files[@]}"
}

lint_mypy() {
	mypy --strict --python-version 3.10 --cache-dir /out/mypy --scripts-are-modules \
		samples/python/{src/ferry,examples} scripts/check/{abi-record,layers} scripts/gen-providers
}

lint_layers() {
	scripts/check/layers
}

lint_checkpatch() {
	# In a repository it runs spdxcheck.py, which needs the kernel's own and buries the findings.
	# shellcheck disable=SC2154 # From kernels.sh.
	sources -name '*.[ch]' | GIT_DIR=/none xargs -0 "$kernel_source/scripts/checkpatch.pl" \
		--root="$kernel_source" --quiet --show-types --file
}

lint_kernel_doc() {
	"$kernel_source/tools/docs/kernel-doc" -none -Wall -Werror include/{,uapi/}rdma/ferry.h
}

# The table names functions of one series.
lint_providers() {
	local source=()
	# shellcheck disable=SC2154 # From mirror.sh.
	[[ $series != 7.3 ]] || source=(--kernel "$kernel_source")
	scripts/gen-providers --check "${source[@]}"
}

lint_abi() {
	scripts/gen-abi --check
}

lint_docs() {
	make_manual /out/html
}

lint_api_manual() {
	scripts/check/api-manual
}

lint_rustdoc() {
	make_rustdoc /out/rustdoc
}

lint_clippy_programs() {
	in_workspace cargo clippy --locked --workspace --all-targets -- -D warnings
}

# clippy_modules DIR [VARIABLE=VALUE...]: a failed run starts afresh next time, because make does
# not repeat the warnings of what it has already built.
clippy_modules() {
	local output status=0
	output=$(make_modules "$@" CLIPPY=1 KRUSTFLAGS=-Dwarnings KCFLAGS=-Werror 2>&1) || status=$?
	echo "$output"
	if ((status)) || [[ ${output,,} == *warning* ]]; then
		rm -rf "$1"
		return 1
	fi
}

# Against the debug kernel, whose configuration includes the KUnit suites.
lint_clippy_kernel() {
	# shellcheck disable=SC2154 # From kernels.sh.
	clippy_modules "/out/clippy-$kernel_name"
}

# Only the stock kernel has mlx5_core, and so the code that calls it.
lint_clippy_stock() {
	clippy_modules "/out/clippy-$kernel_name" SAMPLES=0
}

unit_cargo() {
	in_workspace cargo test --locked --workspace --exclude ferry-tests --exclude ferry-model
}

unit_session_model() {
	in_workspace cargo test --locked --package ferry-model
}

unit_judge() {
	scripts/check/judge-test
}

unit_steps() {
	scripts/check/steps-test
}

unit_mirror() {
	scripts/check/mirror-test
}

unit_abi_record() {
	scripts/check/abi-record
	scripts/check/abi-record-test
}

unit_layers() {
	scripts/check/layers-test
}

unit_kernel_advice() {
	scripts/check/kernel-advice
}

unit_stack() {
	scripts/check/stack-test
}

unit_python() {
	PYTHONPATH=samples/python/src python3 -B -m unittest discover -s samples/python/tests
}

# The README's line, from a commit of the working tree. Debian's setuptools stands in for the index.
unit_pip_install() (
	dir=$(mktemp -d)
	line=$(scripts/check/readme-line 'pip install' "file://$dir/repository")
	mkdir "$dir/repository"
	copy_sources /src "$dir/repository" .
	cd "$dir" || exit
	git -C repository init --quiet
	git -C repository add --all
	git -C repository -c user.name=test -c user.email=test@example.org commit --quiet -m Test
	python3 -m venv venv
	PATH=$dir/venv/bin:$PATH PIP_NO_INDEX=1 PIP_FIND_LINKS=/usr/share/python-wheels bash -euxc "$line"
	rm -rf repository
	venv/bin/python -B -c 'import ferry.aio'
	diff -r -x __pycache__ /src/samples/python/src/ferry venv/lib/python3*/site-packages/ferry
)

unit_misuse() {
	make_modules "/out/$kernel_name"
	# shellcheck disable=SC2154 # From kernels.sh.
	scripts/check/misuse "$kernel_dir/build" "/out/$kernel_name"
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Helpers for every script, inside and outside the build root.

say() {
	printf '==> %s\n' "$*" >&2
}

die() {
	printf 'error: %s\n' "$*" >&2
	exit 1
}

# Prints a short digest of standard input, for naming cache entries.
digest() {
	sha256sum | cut -c1-12
}

# logged LOG COMMAND...: runs COMMAND with its output in LOG. Shows the newest line now and
# then, and the end of the log if COMMAND fails.
logged() {
	local log=$1 ticker status=0 owner=$BASHPID
	shift
	: >"$log"
	(
		ticks=0
		while sleep 1 && kill -0 "$owner" 2>/dev/null; do
			((++ticks % 20)) || printf '    %4ds  %.90s\n' "$ticks" "$(tail -n 1 "$log")" >&2
		done
	) &
	ticker=$!
	# Not the left side of `||`: that would turn `set -e` off inside a shell function.
	set +e
	(
		set -e
		"$@"
	) >>"$log" 2>&1
	status=$?
	set -e
	kill "$ticker"
	wait "$ticker" 2>/dev/null || true
	if ((status)); then
		tail -n 40 "$log" >&2
		die "that step failed"
	fi
}

# cached DIR DESCRIPTION COMMAND...: runs COMMAND unless it has finished for DIR before.
# The stamp comes last, so an interrupted step runs again; the lock keeps two runs apart.
cached() {
	local dir=$1 description=$2 lock
	shift 2
	[[ -e $dir.done && -d $dir ]] && return
	mkdir -p "$(dirname "$dir")"
	exec {lock}>"$dir.lock"
	flock -n "$lock" || { say "Waiting for another run: $description" && flock "$lock"; }
	if ! [[ -e $dir.done && -d $dir ]]; then
		say "$description"
		rm -f "$dir.done"
		logged "$dir.log" "$@"
		touch "$dir.done"
	fi
	exec {lock}>&-
}

# copy_sources FROM TO PATH...: copies those paths of the tree FROM, without build products.
copy_sources() {
	tar -c -C "$1" --exclude={.git,target,./build} \
		--exclude={'*.o','*.ko','*.mod','*.mod.c','*.rmeta','*_generated.*','.*.cmd','.*.d'} \
		--exclude={Module.symvers,modules.order} "${@:3}" | tar -x -C "$2" --no-same-owner
}

# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# A run's results: a line `ok|FAILED|skipped NAME [detail]` for each, in the file `results`.

: "${work:?}"
results=$work/results
: >"$results"

# record VERDICT NAME DETAIL
record() {
	printf '%-7s %s %s\n' "$@" | tee -a "$results"
}

# step NAME COMMAND...: one result, from COMMAND's status. Its output shows only if it fails.
# Sets `verdict`. Never call it in a condition, which turns `set -e` off all through COMMAND.
step() {
	local name=$1 start=$SECONDS
	shift
	verdict=ok
	(logged "$(mktemp -p "$work")" "$@") &
	wait $! || verdict=FAILED
	record "$verdict" "$name" "($((SECONDS - start)) s)"
}

# await NAME PID: a part of the run that stops early would otherwise only lack its results.
await() {
	wait "$2" || record FAILED "$1" "(it stopped early)"
}

summarise() {
	awk '
		{ count[$1]++ }
		$1 == "known" || $1 == "FAILED" && !(/\(no result\)$/ && ++unfinished > 3) { print }
		END {
			if (unfinished > 3)
				print "        and " unfinished - 3 " more with no result"
			printf "%d passed, %d failed", count["ok"], count["FAILED"]
			print count["skipped"] ? ", " count["skipped"] " skipped" : ""
			exit count["FAILED"] || !count["ok"]
		}' "$results"
}

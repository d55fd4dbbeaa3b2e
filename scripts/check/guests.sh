# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Runs tests in guests. A test's name starts with its guest's, which ends in its kernel's.

# shellcheck source=scripts/env/guest.sh
. /src/scripts/env/guest.sh
# shellcheck source=scripts/check/results.sh
. /src/scripts/check/results.sh

checks=/src/scripts/check

# stage_other_ferry GUEST DIR: copies to DIR the modules for the RDMA stack that GUEST does not have.
stage_other_ferry() {
	if [[ $1 == vendor ]]; then need_kernel stock; else need_kernel vendor; fi
	stage_modules "$2"
}

# prepare_job JOB NAMES: makes the job for those tests, which are all for one guest. The job has
# no script if a build fails.
prepare_job() {
	local job=$work/$1 names=$2 guest=${2%%/*} suites
	need_kernel "${guest##*-}"
	mkdir "$job"
	cp -r "$work/bin" "$job/"
	# Whatever ran, look for what it left behind.
	printf '%s\n' "$names" "$guest/unload::rmmod_leaves_nothing" | awk '!seen[$0]++' >"$job/expected"
	step "$1/build" stage_modules "$job/modules"
	[[ $verdict == ok ]] || return 0
	if [[ $names == */tutorial::* ]]; then
		step "$1/tutorial_build" "$checks/tutorial" "$job/tutorial" "$kernel_dir/build" \
			"${kernel_flags[@]}"
	fi
	[[ $names != */other_stack::* ]] || step "$1/other_build" stage_other_ferry "$guest" "$job/other"
	[[ $names != */python_*::* ]] || step "$1/pip_install" stage_python "$job/python"

	suites=$(sed -n 's|.*/kunit::||p' "$job/expected" | xargs)
	{
		echo 'set -e'
		case $guest in
		stock) echo 'modprobe mlx5_ib' ;;
		joined-*) echo 'modprobe virtio_net' ;;
		soak-*) echo "export SOAK_PERCENT=${PERCENT:-100}" ;;
		esac
		echo "${SEED:+export SEED=$SEED}"
		echo "${LONG:+export LONG=1}"
		echo "${suites:+/src/scripts/guest/kunit $suites}"
		# 101 is for failed tests, which have their own results.
		echo 'ferry-tests --include-ignored --format json || (($? == 101))'
	} >"$job/script"
}

# run_job JOB [QEMU OPTION...]: `label` takes the place of the guest's name in the results.
run_job() {
	local name=$1 job=$work/$1 start=$SECONDS guest
	shift
	[[ -e $job/script ]] || return 0
	guest=$(head -n 1 "$job/expected" | cut -d / -f 1)
	need_kernel "${guest##*-}"
	say "Booting the $name guest"
	{
		boot_guest "$job" "${FERRY_TIMEOUT:-2700}" "$@" |
			jq -nRr --unbuffered -f "$checks/events.jq" | tee "$job/results"
		"$checks/judge" "$name" "$job"
	} | sed -uE "s|^(\w+ +)$guest/|\1${label:-$guest}/|" | tee "$job/output"
	grep -aE '^(ok|FAILED|skipped|known) +[^ ]+/' "$job/output" >>"$results"
	mkdir -p /src/build
	cp "$job/console" "/src/build/$name-kernel.log"
	say "The $name guest took $((SECONDS - start)) s; its log is build/$name-kernel.log"
}

# run_share GUEST LANE NAMES: runs lane 1's or lane 2's share of the tests NAMES. A few are not
# worth two boots, so then each kernel has one lane.
run_share() {
	local guest=$1 lane=$2 name=${label:-$1} share
	share=$(sed -n "\|^$guest/|p" <<<"$3")
	if (($(wc -l <<<"$share") > 20)); then
		# Not by turns, which would give one lane all that runs on rxe.
		share=$(awk -v lane="$lane" 'int(NR / 2) % 2 == lane - 1' <<<"$share") name+=-$lane
	elif [[ $guest/$lane != @(stock/1|debug/2) ]]; then
		return 0
	fi
	[[ $share ]] || return 0
	prepare_job "$name" "$share"
	run_job "$name"
}

# single_runs NAMES: two guests at a time, since a guest spends much of its time waiting. The stock
# kernel goes first, because it is ready first.
single_runs() {
	local lane lanes=()
	for lane in 1 2; do
		(
			run_share stock "$lane" "$1"
			run_share debug "$lane" "$1"
		) &
		lanes[lane]=$!
	done
	for lane in 1 2; do
		await "host/lane_$lane" "${lanes[lane]}"
	done
}

# vendor_run NAMES: the stock kernel under an out-of-tree RDMA stack.
vendor_run() {
	local tests
	tests=$(sed -n '/unload::/d; /^vendor\//p' <<<"$1")
	[[ $tests ]] || return 0
	prepare_job vendor "$tests"
	[[ $verdict == ok ]] || return 0
	step vendor/client_build "$checks/stack-client" "/out/$kernel_name" "$kernel_dir/build" \
		"${kernel_flags[@]}"
	run_job vendor
}

# joined_run NAMES: boots both kernels at once, with a cable between them: a socket in our private
# directory. Each test has a half in either guest, and one half selects both.
joined_run() {
	local tests guest server card=virtio-net-pci,netdev=cable,romfile=
	local cable=stream,id=cable,addr.type=unix,addr.path=$work/cable
	tests=$(sed -n '/unload::/d; s|^joined-[^/]*/||p' <<<"$1")
	[[ $tests ]] || return 0
	for guest in joined-{stock,debug}; do
		prepare_job "$guest" "$guest/${tests//$'\n'/$'\n'$guest/}"
		[[ $verdict == ok ]] || return 0
	done
	run_job joined-debug -netdev "$cable,server=on" -device "$card,mac=02:00:00:00:00:01" &
	server=$!
	run_job joined-stock -netdev "$cable,server=off,reconnect-ms=200" \
		-device "$card,mac=02:00:00:00:00:02"
	wait "$server"
}

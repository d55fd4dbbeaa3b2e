# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
# Boots a guest whose root file system is the build root. Sourced inside the build root.
# Set guest_root to boot another root, with the modules that are installed there.
#
# A guest is described by a job directory, which it sees as /job:
#   script    what to run; without one, a shell
#   bin/      programs for PATH
#   modules/  modules for modprobe; ferry.ko is loaded at boot
# and which afterwards holds:
#   console   the kernel's log
#   status    the script's exit status or `timeout`; missing if the guest died

# shellcheck source=scripts/env/build.sh
. /src/scripts/env/build.sh

qemu=(qemu-system-x86_64 -nodefaults -display none -no-reboot -nic none)

# /dev/kvm can exist and still hang every boot. With no root file system, a kernel that does
# run soon panics, and that ends QEMU.
kvm_works() {
	[[ -w /dev/kvm ]] && grep -qwE 'vmx|svm' /proc/cpuinfo &&
		timeout 15 "${qemu[@]}" -accel kvm -cpu host -m 1G -kernel "$kernel_dir/vmlinuz" \
			-append panic=-1 </dev/null &>/dev/null
}

# choose_machine: sets `machine` to QEMU's options for CLOCK and FERRY_ACCEL.
choose_machine() {
	# The emulator takes `rep movsb` a byte at a time, and counts each as an instruction.
	local emulated_cpu=max,-erms,-fsrm accel=${FERRY_ACCEL:-}
	case ${CLOCK:-wall} in
	wall) ;;
	counted)
		machine=(-accel tcg -smp 1 -cpu "$emulated_cpu" -icount 'shift=0,sleep=off')
		return
		;;
	*) die "CLOCK must be counted or wall, not '$CLOCK'" ;;
	esac
	[[ $accel ]] || { kvm_works && accel=kvm; } || accel=tcg
	case $accel in
	kvm) machine=(-accel kvm -smp 2 -cpu host) ;;
	tcg) machine=(-accel 'tcg,thread=multi' -smp 2 -cpu "$emulated_cpu") ;;
	*) die "FERRY_ACCEL must be kvm or tcg, not '$accel'" ;;
	esac
}

# Debian's kernel has 9p as modules, so something must load them before the root is there.
make_initramfs() {
	local tree=$1/initramfs release module number=10
	release=$(ls "$kernel_dir/lib/modules")
	mkdir -p "$tree"/{modules,root}
	cp /usr/bin/busybox "$tree/"
	cp /src/scripts/guest/mount-root "$tree/init"
	while read -r module; do
		number=$((number + 1))
		xz -dcf "$module" >"$tree/modules/$number.ko"
	done < <(modprobe -d "$kernel_dir" -S "$release" --show-depends -a 9pnet_virtio 9p |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }')
	(cd "$tree" && find . | cpio --quiet -o -H newc -R 0:0) >"$1/initramfs.cpio"
	rm -r "$tree"
}

# Rules for modprobe, since running depmod over all of Debian's modules takes too long.
describe_modules() {
	local file name needs options
	for file in "$1"/modules/*.ko; do
		[[ -e $file ]] || continue
		name=$(modinfo -F name "$file")
		needs=$(modinfo -F depends "$file" | tr , ' ')
		# No stranger can reach siw in a guest.
		[[ $name == ferry ]] && options=listen_on_siw=1 || options=
		echo "install $name ${needs:+modprobe -a $needs && }test -d /sys/module/$name ||" \
			"insmod /job/modules/${file##*/} $options \$CMDLINE_OPTS"
		echo "remove $name rmmod $name"
	done
}

# boot_guest JOB SECONDS [QEMU OPTION...]: boots the kernel that need_kernel chose, and returns
# when the guest is gone. The script's output goes to standard output. 0 seconds is no limit.
boot_guest() {
	local job=$1 seconds=$2 watchdog=$2 share=security_model=none,multidevs=remap
	local machine memory=3G input=/dev/null signal=on
	# Without tsc=reliable the guest may fall back to a slow clock in mid-run.
	local parameters='console=ttyS0 loglevel=5 panic=-1 oops=panic tsc=reliable no_timer_check'
	shift 2
	choose_machine
	# A counted clock leaps over idle time, and so over any time limit.
	[[ ${CLOCK:-} != counted ]] || watchdog=0
	[[ -e $job/script ]] || input=/dev/stdin signal=off
	# The slab allocator's per-CPU arrays keep pointers to what they handed out last, which
	# hides those objects from kmemleak. A cache with red zones has no such arrays.
	# And its scans take longer with more memory.
	grep -qx CONFIG_DEBUG_KMEMLEAK=y "$kernel_dir/build/.config" &&
		parameters+=' slab_debug=Z' memory=1280M
	# Suites run on demand, and not at each reload. KASAN must go on after a known fault.
	parameters+=' kunit.autorun=0 kasan_multi_shot'
	# Through bounce buffers, a missing DMA sync corrupts data. Only ferry_sim maps memory.
	grep -qx CONFIG_DMA_API_DEBUG=y "$kernel_dir/build/.config" && parameters+=' swiotlb=force'

	make_initramfs "$job"
	cp /src/scripts/guest/init "$job/"
	describe_modules "$job" >"$job/modprobe.conf"
	printf '%s=%q\n' kernel_dir "$kernel_dir" seconds "$watchdog" TERM "${TERM:-dumb}" \
		terminal_size "$(stty size 2>/dev/null || echo 24 80)" guest_root "${guest_root:-}" \
		>"$job/settings"

	# The guest keeps the time limit itself, so that it can say who is stuck. This one is for
	# a guest that cannot even do that.
	timeout --foreground --kill-after=5 $((seconds ? seconds + 90 : 0)) \
		"${qemu[@]}" "${machine[@]}" -m "$memory" \
		-kernel "$kernel_dir/vmlinuz" -initrd "$job/initramfs.cpio" \
		-append "$parameters" -serial "file:$job/console" \
		-chardev "stdio,id=terminal,signal=$signal" -serial chardev:terminal \
		-virtfs "local,mount_tag=root,path=${guest_root:-/},readonly=on,$share" \
		-virtfs "local,mount_tag=out,path=/out,$share" \
		-virtfs "local,mount_tag=job,path=$job,$share" \
		"$@" <"$input" || true
}

# guest_verdict JOB: succeeds if the script did, and otherwise prints why not.
guest_verdict() {
	local status
	status=$(cat "$1/status" 2>/dev/null) || true
	case $status in
	0) return ;;
	'') echo "the guest died or stopped answering" ;;
	timeout) echo "the guest ran out of time" ;;
	*) echo "the guest's script ended with status $status" ;;
	esac
	return 1
}

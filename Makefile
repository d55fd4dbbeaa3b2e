# SPDX-License-Identifier: GPL-2.0
# The commands of this tree. Kbuild describes the modules.

KDIR ?= /lib/modules/$(shell uname -r)/build
PREFIX ?= /usr/local
CARGO_TARGET_DIR ?= $(CURDIR)/samples/cli/target
tools_dir := build/tools

# Variables from the command line, such as LLVM=1, SERIES and T, reach the kernel's make and
# the scripts by themselves.
.PHONY: modules tools clean install uninstall deb
.PHONY: demo test test-install in-tree arm64 soak vm bench doc help

modules:
	@scripts/package/check-kernel "$(KDIR)"
	@kdir=$$(scripts/package/prepare-kernel "$(KDIR)" build/kernel) && \
		$(MAKE) -C "$$kdir" M=$(CURDIR) modules

tools: $(tools_dir)/ferry

# A file, so that `sudo make install` after `make tools` does not need cargo.
$(tools_dir)/ferry: $(wildcard samples/cli/Cargo.*) \
		$(shell find samples/cli/ferry samples/cli/ferry-cli -type f 2>/dev/null)
	cd samples/cli && cargo build --release --locked -p ferry-cli --target-dir "$(CARGO_TARGET_DIR)"
	rm -rf $(@D) && mkdir -p $(@D)
	"$(CARGO_TARGET_DIR)/release/ferry" generate $(@D)
	cp "$(CARGO_TARGET_DIR)/release/ferry" $@

clean:
	rm -rf build/kernel build/tools
	$(MAKE) -C $(KDIR) M=$(CURDIR) clean

install: modules tools
	scripts/package/install KDIR="$(KDIR)" PREFIX="$(PREFIX)" modules client tools dev activate

uninstall:
	scripts/package/install PREFIX="$(PREFIX)" uninstall

deb:
	@scripts/in-root scripts/package/make-debs build

demo:
	@KERNEL=stock scripts/vm scripts/guest/demo

test:
	@scripts/in-root scripts/check/run

test-install: deb
	@scripts/check/install/run

in-tree:
	@scripts/in-root scripts/check/in-tree x86_64

arm64:
	@scripts/in-root scripts/check/in-tree arm64

soak:
	@scripts/in-root scripts/check/run soak

vm:
	@scripts/vm $(if $(RUN),"$(RUN)")

bench:
	@scripts/in-root scripts/bench/run $(B)
	@$(if $(OUT),cp build/bench.json "$(OUT)")

doc:
	@scripts/in-root scripts/doc

help:
	@echo 'make [KDIR=dir] [LLVM=1]    build the drivers against a kernel; SAMPLES=1 adds the samples'
	@echo 'make RDMA_STACK=dir|kernel  for that RDMA stack, and not the one that is installed'
	@echo 'make tools                  build the ferry command, its man pages and completions'
	@echo 'make clean [KDIR=dir]       remove what those built'
	@echo 'make install [KDIR=dir] [PREFIX=dir] [DESTDIR=dir]'
	@echo '                            install both; make uninstall removes them'
	@echo 'make deb                    ferry-dkms, ferry-tools and ferry-dev, in build/'
	@echo "make demo                   boot Debian's kernel and talk to ibv_rc_pingpong"
	@echo 'make test [T=pattern]       linters, KUnit and end-to-end tests; LONG=1 adds the sweeps'
	@echo 'make test-install           install and use the packages in a clean Debian'
	@echo 'make in-tree, make arm64    compile the drivers in a kernel tree, for x86-64 or arm64'
	@echo 'make soak [PERCENT=n] [SEED=n]'
	@echo '                            the fuzzers, removals and reloads at length'
	@echo 'make vm [KERNEL=stock|debug|vendor] [CLOCK=counted] [RUN=script]'
	@echo '                            a root shell in the guest, or run a bash script there'
	@echo 'make bench [OUT=file] [CLOCK=wall] [B=arguments]'
	@echo '                            Ferry beside its peers; B=--help lists rows and options'
	@echo 'make doc                    the manual and the rustdoc of the kernel API, in build/doc'
	@echo 'SERIES=7.2 chooses the Linux of demo, test, vm and bench; the default is the newest'

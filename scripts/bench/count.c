// SPDX-License-Identifier: GPL-2.0
/*
 * A QEMU plugin that counts the instructions of a guest with one CPU, by
 * address. Unlike a profiler in the guest, it sees code that has interrupts off.
 *
 * The counts are in the file of the argument "table=PATH", which the guest reads
 * as it runs: see src/profile.rs.
 */
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "plugin.h"

#define SLOTS (1 << 19)
/* The kernel aligns its functions to this, so none shares a slot. */
#define GRAIN 16
/* The address of all of user space. An empty slot has 0. */
#define USER 1
/*
 * The kernel's own code is also counted at the address of the program or the
 * module that ran last, plus this. So a memcpy() belongs to whoever called it.
 */
#define CALLED 2
#define MODULES 0xffffffffc0000000

int qemu_plugin_version = PLUGIN_VERSION;

static struct slot {
	uint64_t address;
	uint64_t count;
} *table;

static size_t slot_of(uint64_t address)
{
	for (size_t tries = 0; tries < SLOTS; tries++) {
		size_t slot = (address / GRAIN * 40503 + tries) % SLOTS;

		if (!table[slot].address)
			table[slot].address = address;
		if (table[slot].address == address)
			return slot;
	}
	fputs("the profile's table is full\n", stderr);
	abort();
}

static size_t caller;

/* @data has the count, the slot of what the code calls, and the code's own. */
static void executed(unsigned int cpu, void *data)
{
	table[(uintptr_t)data % SLOTS].count += (uintptr_t)data / SLOTS / SLOTS;
	caller = (uintptr_t)data / SLOTS % SLOTS;
}

static void executed_in_kernel(unsigned int cpu, void *data)
{
	table[(uintptr_t)data % SLOTS].count += (uintptr_t)data / SLOTS / SLOTS;
	table[caller].count += (uintptr_t)data / SLOTS / SLOTS;
}

static void translated(uint64_t id, struct qemu_plugin_tb *tb)
{
	uint64_t address = qemu_plugin_tb_vaddr(tb);
	uint64_t place = address >> 63 ? address / GRAIN * GRAIN : USER;
	bool is_kernel = place != USER && place < MODULES;
	size_t called = is_kernel ? 0 : slot_of(place + CALLED);
	uintptr_t data = (qemu_plugin_tb_n_insns(tb) * SLOTS + called) * SLOTS + slot_of(place);

	qemu_plugin_register_vcpu_tb_exec_cb(tb, is_kernel ? executed_in_kernel : executed, 0,
					     (void *)data);
}

int qemu_plugin_install(uint64_t id, const void *info, int argc, char **argv)
{
	size_t size = SLOTS * sizeof(*table);
	int fd;

	if (argc != 1 || strncmp(argv[0], "table=", 6))
		return -1;
	fd = open(argv[0] + 6, O_RDWR | O_CREAT | O_TRUNC, 0644);
	if (fd < 0 || ftruncate(fd, size))
		return -1;
	table = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (table == MAP_FAILED)
		return -1;
	caller = slot_of(USER + CALLED);
	qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
	return 0;
}

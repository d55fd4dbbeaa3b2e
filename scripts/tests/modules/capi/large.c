// SPDX-License-Identifier: GPL-2.0
/* A region as large as the port says that one can be. */

#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>

#include "rig.h"

#define READ_WRITE (FERRY_REMOTE_READ | FERRY_REMOTE_WRITE)
#define PLACES 64

static unsigned long large_mib = 1024;
module_param(large_mib, ulong, 0444);

/* Returns how much of @mem fits in a region. */
static size_t room_in(struct ferry_mem *mem, size_t len)
{
	const struct ferry_mr_attr attr = { .mem = mem, .len = len };
	struct ferry_refusal why = {};
	struct ferry_mr *mr = ferry_conn_register(rig.far.conn, &attr, &why);

	if (!IS_ERR(mr)) {
		ferry_mr_free(mr);
		return len;
	}
	CHECK_EQ(PTR_ERR(mr), -ERANGE);
	CHECK(why.field == FERRY_FIELD_LENGTH && why.limit < len);
	return why.limit;
}

void test_large_region(void)
{
	const size_t most = (size_t)rig.port.max_region_pages * PAGE_SIZE;
	size_t len = min(most, large_mib << 20);
	struct ferry_mem *ours = new_mem(PAGE_SIZE), *theirs = new_mem(len);
	struct ferry_mr *local, *large;
	u64 place, word;
	int i;

	make_pair(&small, &blocking_ops);
	CHECK_EQ(room_in(theirs, most + 1), most);
	len = room_in(theirs, len);
	local = new_mr(rig.near.conn, ours, PAGE_SIZE, READ_WRITE);
	large = new_mr(rig.far.conn, theirs, len, READ_WRITE);
	for (i = 1; i <= PLACES; i++) {
		/* Across a seam between pages or chunks, but for the last, which ends the region. */
		place = i < PLACES ? i * (len / PLACES) - 4 : len - 8;
		CHECK_EQ(ferry_mem_write(ours, 0, &place, 8), 0);
		CHECK_EQ(run(rig.near.conn, IO(.op = FERRY_IO_WRITE, .range = { local, 0, 8 },
					       .remote = remote_of(large, place))), 0);
		WAIT_UNTIL(!ferry_mem_read(theirs, place, &word, 8) && word == place);
		/* The siw of Linux 7.2 sends the wrong bytes for up to 32 across a seam. */
		CHECK_EQ(run(rig.near.conn, IO(.op = FERRY_IO_READ, .range = { local, 64, 64 },
					       .remote = remote_of(large, place - 56))), 0);
		CHECK(!ferry_mem_read(ours, 120, &word, 8) && word == place);
	}
	pr_info("bytes in the region: %zu\n", len);
}

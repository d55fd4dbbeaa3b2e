// SPDX-License-Identifier: GPL-2.0
/* Domains, regions and the one-sided operations on them. */

#include "rig.h"

#define READ_WRITE (FERRY_REMOTE_READ | FERRY_REMOTE_WRITE)

static bool holds(struct ferry_mem *mem, size_t offset, const char *text)
{
	char got[32];

	return !ferry_mem_read(mem, offset, got, strlen(text)) && !memcmp(got, text, strlen(text));
}

static u64 word_at(struct ferry_mem *mem, size_t offset)
{
	u64 word;

	CHECK_EQ(ferry_mem_read(mem, offset, &word, sizeof(word)), 0);
	return word;
}

static void immediates(struct ferry_mem *theirs, struct ferry_mr *target)
{
	struct ferry_conn *near = rig.near.conn, *far = rig.far.conn;
	struct ferry_io io = {
		.op = FERRY_IO_SEND_IMMEDIATE, .body = text_buf(near, "note"),
		.immediate = 0x01020304, .solicited = true,
	};
	struct ferry_msg *msg;

	if (!(rig.port.features & FERRY_CAN_IMMEDIATE)) {
		CHECK_EQ(run(near, &io), -EOPNOTSUPP);
		return;
	}
	CHECK_EQ(run(near, &io), 0);
	msg = next_msg(far, "note");
	CHECK(msg->kind == FERRY_MSG_IMMEDIATE && msg->value == 0x01020304);
	CHECK(!ferry_msg_finish(msg));

	io.op = FERRY_IO_WRITE_IMMEDIATE;
	io.remote = remote_of(target, 300);
	CHECK_EQ(run(near, &io), 0);
	msg = next_msg(far, "");
	CHECK(msg->kind == FERRY_MSG_WRITTEN && msg->value == 0x01020304 && msg->written == 4);
	CHECK(!ferry_msg_finish(msg));
	CHECK(holds(theirs, 300, "note"));
}

static void atomics(struct ferry_mem *ours, struct ferry_mr *local, struct ferry_mem *theirs)
{
	const u32 both = FERRY_CAN_ATOMIC | FERRY_CAN_SERVE_ATOMIC;
	struct ferry_io io = { .op = FERRY_IO_FETCH_ADD, .range = { local, 512, 8 }, .operand = 5 };
	const u64 start = 37;

	if (!(rig.port.features & FERRY_CAN_ATOMIC))
		CHECK_EQ(run(rig.near.conn, &io), -EOPNOTSUPP);
	if ((rig.port.features & both) != both)
		return;
	CHECK_EQ(ferry_mem_write(theirs, 512, &start, sizeof(start)), 0);
	io.remote = remote_of(new_mr(rig.far.conn, theirs, PAGE_SIZE, FERRY_REMOTE_ATOMIC), 512);
	CHECK_EQ(run(rig.near.conn, &io), 0);
	CHECK(word_at(ours, 512) == 37 && word_at(theirs, 512) == 42);

	io.op = FERRY_IO_COMPARE_SWAP;
	io.operand = 42;
	io.swap = 7;
	CHECK_EQ(run(rig.near.conn, &io), 0);
	CHECK(word_at(ours, 512) == 42 && word_at(theirs, 512) == 7);
}

static void gather(struct ferry_mr *local, struct ferry_mem *theirs, struct ferry_mr *target)
{
	struct ferry_range parts[] = { { local, 3, 3 }, { local, 0, 3 }, { local, PAGE_SIZE, 1 } };
	struct ferry_io io = { .op = FERRY_IO_WRITE, .range = parts[0] };
	int i;

	CHECK_EQ(PTR_ERR(ferry_ranges_alloc(parts, 0)), -ERANGE);
	CHECK_EQ(PTR_ERR(ferry_ranges_alloc(parts, 3)), -ERANGE);
	io.ranges = MUST(ferry_ranges_alloc(parts, 2));
	CHECK_EQ(run(rig.near.conn, &io), -EINVAL);
	io.range.mr = NULL;
	for (i = 0; i < 2; i++) {
		io.remote = remote_of(target, 200 + 6 * i);
		CHECK_EQ(run(rig.near.conn, &io), 0);
	}
	WAIT_UNTIL(holds(theirs, 200, "defabcdefabc"));
	CHECK_EQ(ferry_ranges_free(io.ranges), 0);
}

void test_one_sided(void)
{
	struct ferry_mem *ours = new_mem(1), *theirs = new_mem(PAGE_SIZE);
	struct ferry_mr *local, *target;
	struct ferry_conn *near;

	make_pair(&small, &blocking_ops);
	near = rig.near.conn;
	CHECK_EQ(ferry_mem_write(ours, PAGE_SIZE - 5, "abcdef", 6), -ERANGE);
	CHECK_EQ(ferry_mem_write(ours, 0, "abcdef", 6), 0);
	local = new_mr(near, ours, PAGE_SIZE, FERRY_LOCAL_WRITE);
	target = new_mr(rig.far.conn, theirs, PAGE_SIZE, READ_WRITE);
	CHECK(!remote_of(local, 0).rkey && remote_of(target, 0).rkey);

	CHECK_EQ(run(near, IO(.op = FERRY_IO_WRITE, .header = text_buf(near, "<"),
			      .range = { local, 1, 4 }, .remote = remote_of(target, 100))), 0);
	CHECK_EQ(run(near, IO(.op = FERRY_IO_READ, .range = { local, 50, 5 },
			      .remote = remote_of(target, 100))), 0);
	CHECK(holds(theirs, 100, "<bcde") && holds(ours, 50, "<bcde"));
	CHECK_EQ(run(near, IO(.range = { local, 50, 3 }, .fence = true)), 0);
	CHECK(!ferry_msg_finish(next_msg(rig.far.conn, "<bc")));
	CHECK_EQ(run(near, IO(.range = { local, PAGE_SIZE, 1 })), -ERANGE);

	gather(local, theirs, target);
	immediates(theirs, target);
	atomics(ours, local, theirs);
}

void test_keys(void)
{
	struct ferry_mem *theirs = new_mem(PAGE_SIZE);
	struct ferry_mr *first, *second, *sink;
	struct ferry_conn *near, *far;
	struct ferry_msg *msg;

	make_pair(&small, &blocking_ops);
	near = rig.near.conn;
	far = rig.far.conn;
	first = new_mr(far, theirs, PAGE_SIZE, READ_WRITE);
	second = new_mr(far, theirs, PAGE_SIZE, FERRY_REMOTE_READ | FERRY_LOCAL_WRITE);
	sink = new_mr(near, new_mem(PAGE_SIZE), PAGE_SIZE, FERRY_LOCAL_WRITE);

	CHECK_EQ(run(near, IO(.op = FERRY_IO_SEND_INVALIDATE, .body = text_buf(near, "done"),
			      .remote = remote_of(first, 0))), 0);
	msg = next_msg(far, "done");
	CHECK(msg->kind == FERRY_MSG_INVALIDATED && msg->value == remote_of(first, 0).rkey);
	CHECK(!ferry_msg_finish(msg));

	arm(&rig.ops[0], IO(.op = FERRY_IO_READ, .range = { sink, 0, 8 },
			    .remote = remote_of(second, 0)));
	CHECK_EQ(run(near, &rig.ops[0].io), 0);
	CHECK_EQ(run(far, IO(.op = FERRY_IO_INVALIDATE, .range.mr = second)), 0);
	CHECK_EQ(ferry_post(near, &rig.ops[0].io), 0);
	CHECK(finish(&rig.ops[0]) < 0);
	CHECK(rig.iwarp || rig.ops[0].err == -EKEYREJECTED);
	CHECK_EQ(ferry_flush(near), rig.ops[0].err);
	WAIT_UNTIL(ferry_conn_error(near) == rig.ops[0].err);
}

void test_shared_domain(void)
{
	struct ferry_domain *domain = MUST(ferry_domain_alloc(rig.dev)), *theirs;
	struct ferry_mr_attr attr = {
		.mem = new_mem(2 * PAGE_SIZE), .offset = PAGE_SIZE + 16, .len = 64,
		.flags = READ_WRITE | FERRY_SET_BASE, .base = 0x70000,
	};
	struct ferry_io io = { .op = FERRY_IO_WRITE };
	struct ferry_refusal why;
	struct ferry_mr *mr;

	CHECK(ferry_domain_device(domain) == rig.dev);
	listen_with(accept_request, &small);
	join(&rig.near, &rig.far, &small, &blocking_ops, domain);
	join(&rig.near2, &rig.far2, &small, &blocking_ops, domain);
	ferry_domain_put(domain);

	CHECK_EQ(PTR_ERR(ferry_conn_register(rig.far.conn, &attr, &why)), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_BASE);
	attr.base += 16;
	theirs = MUST(ferry_conn_domain(rig.far.conn));
	mr = ferry_domain_register(theirs, &attr, NULL);
	ferry_domain_put(theirs);
	if (rig.iwarp) {
		CHECK_EQ(PTR_ERR(mr), -EOPNOTSUPP);
		mr = ferry_conn_register(rig.far.conn, &attr, NULL);
	}
	CHECK_EQ(remote_of(MUST(mr), 0).addr, 0x70010);

	io.remote = remote_of(mr, 0);
	io.body = text_buf(rig.near.conn, "one");
	CHECK_EQ(run(rig.near.conn, &io), 0);
	WAIT_UNTIL(holds(attr.mem, attr.offset, "one"));
	/* The region outlives the connection that it was made on. */
	ferry_close_wait(rig.far.conn);
	io.remote = remote_of(mr, 3);
	CHECK_EQ(run(rig.near2.conn, &io), 0);
	WAIT_UNTIL(holds(attr.mem, attr.offset, "oneone"));

	ferry_mr_free(mr);
	io.remote.addr += 3;
	/* On iWARP a WRITE succeeds before the peer has refused it. */
	run(rig.near2.conn, &io);
	WAIT_UNTIL(ferry_conn_error(rig.near2.conn));
	CHECK(!holds(attr.mem, attr.offset + 6, "one"));
}

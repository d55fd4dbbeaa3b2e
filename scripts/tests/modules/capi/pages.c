// SPDX-License-Identifier: GPL-2.0
/* READ and WRITE on the caller's pages, all posted with interrupts off. */

#include <linux/mm.h>
#include <linux/random.h>
#include <linux/scatterlist.h>

#include "rig.h"

/* More entries than any device has segments. */
#define PAGES (FERRY_MAX_SEGMENTS + 8)
#define ORDER 7
#define GUARD 0xa5

static struct {
	struct page *block;
	struct ferry_mem *mem;
	struct ferry_mr *mr;
	/* Two lists, the first chained to the second. */
	struct scatterlist head[4], tail[PAGES];
	u8 sent[PAGES * PAGE_SIZE], seen[PAGES * PAGE_SIZE];
} store;

static void open_store(void)
{
	struct ferry_conn_attr attr = small;

	attr.max_pages = PAGES;
	make_pair(&attr, &blocking_ops);
	store.mem = new_mem(sizeof(store.sent));
	store.mr = new_mr(rig.far.conn, store.mem, sizeof(store.sent),
			  FERRY_REMOTE_READ | FERRY_REMOTE_WRITE);
	store.block = MUST(alloc_pages(GFP_KERNEL | __GFP_COMP, ORDER));
}

/* A failed case leaks the pages, which the device may still have. */
static void close_store(void)
{
	unregister();
	__free_pages(store.block, ORDER);
}

static int post_with_irqs_off(struct op *op)
{
	guard(irqsave)();
	return ferry_post(rig.near.conn, &op->io);
}

static int transfer(struct ferry_io *io, enum ferry_io_op op)
{
	io->op = op;
	arm(&rig.ops[0], io);
	return post_with_irqs_off(&rig.ops[0]) ?: finish(&rig.ops[0]);
}

/* Writes new bytes from the memory of `io`, which `sgl` describes, and reads them back. */
static void round_trip(struct ferry_io *io, struct scatterlist *sgl, int nents, size_t len)
{
	u8 *block = page_address(store.block);

	io->remote = remote_of(store.mr, 0);
	get_random_bytes(store.sent, len);
	CHECK_EQ(sg_copy_from_buffer(sgl, nents, store.sent, len), len);
	CHECK_EQ(transfer(io, FERRY_IO_WRITE), 0);
	/* iWARP has yet to deliver, and may read the pages until then. */
	WAIT_UNTIL(!ferry_mem_read(store.mem, 0, store.seen, len) &&
		   !memcmp(store.seen, store.sent, len));

	memset(block, GUARD, PAGE_SIZE << ORDER);
	CHECK_EQ(transfer(io, FERRY_IO_READ), 0);
	memset(store.seen, 0, len);
	sg_copy_to_buffer(sgl, nents, store.seen, len);
	CHECK(!memcmp(store.seen, store.sent, len));

	memset(store.seen, GUARD, len);
	sg_copy_from_buffer(sgl, nents, store.seen, len);
	CHECK(!memchr_inv(block, GUARD, PAGE_SIZE << ORDER));
}

static void page_trip(u32 offset, u32 len)
{
	sg_init_table(store.head, 1);
	sg_set_page(store.head, store.block, len, offset);
	round_trip(IO(.page = store.block, .offset = offset, .len = len), store.head, 1, len);
}

void test_pages(void)
{
	struct ferry_io io;

	open_store();
	page_trip(0, PAGE_SIZE);
	page_trip(PAGE_SIZE - 1, 1);
	page_trip(100, 3 * PAGE_SIZE);
	page_trip(5 * PAGE_SIZE + 7, PAGE_SIZE);
	page_trip(0, PAGES * PAGE_SIZE);

	io = (struct ferry_io){ .page = store.block, .remote = remote_of(store.mr, 0) };
	CHECK_EQ(transfer(&io, FERRY_IO_READ), -EINVAL);
	io.len = PAGES * PAGE_SIZE + 1;
	CHECK_EQ(transfer(&io, FERRY_IO_READ), -ERANGE);
	io.len = 1;
	CHECK_EQ(transfer(&io, FERRY_IO_INVALIDATE), -EINVAL);
	io.body = text_buf(rig.near.conn, "both");
	CHECK_EQ(transfer(&io, FERRY_IO_READ), -EINVAL);
	CHECK_EQ(ferry_buf_len(io.body), 4);
	page_trip(8, 8);
	close_store();
}

/*
 * Every other page, backwards, so that no two are contiguous. The first entry
 * starts `skip` bytes in and the last ends that early; with `gaps`, all do.
 */
static size_t build_list(int nents, u32 skip, bool gaps)
{
	struct scatterlist *entry;
	size_t total = 0;
	int i;

	sg_init_table(store.head, ARRAY_SIZE(store.head));
	sg_init_table(store.tail, ARRAY_SIZE(store.tail));
	sg_chain(store.head, ARRAY_SIZE(store.head), store.tail);
	for_each_sg(store.head, entry, nents, i) {
		u32 start = gaps || i == 0 ? skip : 0;
		u32 end = gaps || i == nents - 1 ? PAGE_SIZE - skip : PAGE_SIZE;

		sg_set_page(entry, store.block + 2 * (nents - i), end - start, start);
		total += end - start;
	}
	return total;
}

static void list_trip(int nents, u32 skip, bool gaps)
{
	size_t len = build_list(nents, skip, gaps);

	round_trip(IO(.sgl = store.head, .nents = nents), store.head, nents, len);
}

void test_scatterlists(void)
{
	struct ferry_io io = { .sgl = store.head };

	open_store();
	CHECK(rig.port.max_segments < PAGES);
	list_trip(1, 10, false);
	list_trip(2, 10, false);
	list_trip(5, 0, false);
	list_trip(PAGES, 0, false);
	list_trip(PAGES, 1000, false);

	/* With gaps, only the device's own segments can describe it. */
	io.remote = remote_of(store.mr, 0);
	io.nents = 2;
	build_list(io.nents, 64, true);
	if (rig.iwarp)
		CHECK_EQ(transfer(&io, FERRY_IO_READ), -ERANGE);
	else
		list_trip(io.nents, 64, true);
	io.nents = PAGES;
	build_list(io.nents, 64, true);
	CHECK_EQ(transfer(&io, FERRY_IO_WRITE), -ERANGE);

	io.nents = 0;
	CHECK_EQ(transfer(&io, FERRY_IO_WRITE), -EINVAL);
	io.nents = 1;
	io.page = store.block;
	io.len = 1;
	CHECK_EQ(transfer(&io, FERRY_IO_WRITE), -EINVAL);
	list_trip(PAGES, 1, false);
	close_store();
}

static struct op *page_op(int i, enum ferry_io_op op,
			  void (*done)(struct ferry_conn *conn, struct ferry_io *io, int err))
{
	arm(&rig.ops[i], IO(.op = op, .done = done, .page = store.block + i, .len = PAGE_SIZE,
			    .remote = remote_of(store.mr, i * PAGE_SIZE)));
	return &rig.ops[i];
}

static void done_in_order(struct ferry_conn *conn, struct ferry_io *io, int err)
{
	struct op *op = container_of(io, struct op, io);

	EXPECT_EQ(atomic_read(&op[-1].ended), 1);
	op_done(conn, io, err);
}

/* Nothing is handed back during a callback, so here the backlog fills for certain. */
static void fill_backlog(struct ferry_conn *conn, struct ferry_io *io, int err)
{
	int i, capacity = small.send_depth + small.backlog;

	for (i = 1; i <= capacity; i++) {
		enum ferry_io_op op = i % 3 ? FERRY_IO_READ : FERRY_IO_WRITE;

		EXPECT_EQ(post_with_irqs_off(page_op(i, op, done_in_order)), 0);
	}
	EXPECT_EQ(post_with_irqs_off(page_op(i, FERRY_IO_READ, done_in_order)), -EAGAIN);
	EXPECT_EQ(post_with_irqs_off(&rig.ops[15]), -EAGAIN);
	EXPECT_EQ(ferry_buf_len(rig.ops[15].io.body), 4);
	EXPECT_EQ(atomic_read(&rig.near.rooms), 0);
	EXPECT_EQ(ferry_poll(conn), 0);
	op_done(conn, io, err);
}

void test_full_backlog(void)
{
	int i, refused = small.send_depth + small.backlog + 1;

	open_store();
	get_random_bytes(store.sent, sizeof(store.sent));
	CHECK_EQ(ferry_mem_write(store.mem, 0, store.sent, sizeof(store.sent)), 0);
	arm(&rig.ops[15], IO(.body = text_buf(rig.near.conn, "full")));
	CHECK_EQ(post_with_irqs_off(page_op(0, FERRY_IO_READ, fill_backlog)), 0);
	CHECK_EQ(finish(&rig.ops[0]), 0);
	CHECK_EQ(ferry_wait_for_room(rig.near.conn), 0);
	WAIT_UNTIL(atomic_read(&rig.near.rooms));
	CHECK_EQ(atomic_read(&rig.ops[refused].ended), 0);
	CHECK_EQ(post_with_irqs_off(&rig.ops[refused]), 0);

	for (i = 1; i <= refused; i++) {
		CHECK_EQ(finish(&rig.ops[i]), 0);
		if (rig.ops[i].io.op == FERRY_IO_READ)
			CHECK(!memcmp(page_address(store.block + i), store.sent + i * PAGE_SIZE,
				      PAGE_SIZE));
	}
	CHECK_EQ(atomic_read(&rig.near.rooms), 1);
	CHECK_EQ(atomic_read(&rig.ops[15].ended), 0);
	close_store();
}

static DEFINE_PER_CPU(bool, polling);
static bool polled;

static void note_poller(struct ferry_conn *conn, struct ferry_io *io, int err)
{
	if (this_cpu_read(polling))
		polled = true;
	op_done(conn, io, err);
}

/* The device is software and needs the CPUs too, so interrupts come back on between tries. */
static unsigned int poll_for(struct op *op)
{
	unsigned long end = jiffies + msecs_to_jiffies(PATIENCE_MS);
	unsigned int handled = 0, i;

	while (!atomic_read(&op->ended) && time_before(jiffies, end)) {
		scoped_guard(irqsave) {
			this_cpu_write(polling, true);
			for (i = 0; i < 200 && !atomic_read(&op->ended); i++)
				handled += ferry_poll(rig.near.conn);
			this_cpu_write(polling, false);
		}
		cond_resched();
	}
	CHECK_EQ(finish(op), 0);
	return handled;
}

/* The tasklet may win the race on another CPU, so this goes on until polling has won it. */
static bool read_is_polled(void)
{
	u8 *page = page_address(store.block);
	unsigned int handled;

	if (polled)
		return true;
	memset(page, GUARD, PAGE_SIZE);
	CHECK_EQ(post_with_irqs_off(page_op(0, FERRY_IO_READ, note_poller)), 0);
	handled = poll_for(&rig.ops[0]);
	CHECK(!memchr_inv(page, 0, PAGE_SIZE));
	CHECK(handled || !polled);
	return polled;
}

void test_polling(void)
{
	open_store();
	polled = false;
	WAIT_UNTIL(read_is_polled());
	close_store();
}

static void post_again(struct ferry_conn *conn, struct ferry_io *io, int err)
{
	rounds += !err;
	err = err ?: ferry_post(conn, io);
	if (err)
		op_done(conn, io, err);
}

/* Keeps pages in flight until somebody deletes the device. */
void test_removal(void)
{
	char name[FERRY_NAME_SIZE];
	int i;

	open_store();
	for (i = 0; i < small.backlog; i++) {
		enum ferry_io_op op = i % 2 ? FERRY_IO_READ : FERRY_IO_WRITE;

		CHECK_EQ(post_with_irqs_off(page_op(i, op, post_again)), 0);
	}
	WAIT_UNTIL(atomic_read(&rig.removed));
	WAIT_UNTIL(atomic_read(&rig.near.releases) && atomic_read(&rig.far.releases));
	for (i = 0; i < small.backlog; i++)
		CHECK(atomic_read(&rig.ops[i].ended) == 1 && rig.ops[i].err);
	CHECK_EQ(ferry_conn_state(rig.near.conn), FERRY_STATE_FAILED);
	CHECK_EQ(ferry_device_name(rig.dev, name), -ENODEV);
	CHECK_EQ(PTR_ERR(ferry_domain_alloc(rig.dev)), -ENODEV);
	CHECK_EQ(ferry_mem_read(store.mem, 0, name, sizeof(name)), 0);
	close_store();
}

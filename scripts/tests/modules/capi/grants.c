// SPDX-License-Identifier: GPL-2.0
/* Grants for one I/O and messages of pages, all made with interrupts off. */

#include <linux/bio.h>
#include <linux/inet.h>
#include <linux/mm.h>
#include <linux/random.h>
#include <linux/scatterlist.h>
#include <net/net_namespace.h>

#include "rig.h"

/* More entries than Ferry gives to any device as segments. */
#define PAGES 20
#define SIZE (PAGES * PAGE_SIZE)
#define ORDER 6
#define GUARD 0xa5
#define BOTH (FERRY_REMOTE_READ | FERRY_REMOTE_WRITE)

static struct {
	/* The owner's memory, and the peer's. */
	struct page *ours, *theirs;
	struct scatterlist sgl[PAGES];
	u8 sent[SIZE], seen[SIZE];
} store;

static struct ferry_conn_attr granting(bool raw)
{
	struct ferry_conn_attr attr = small;

	attr.max_message = SIZE + 64;
	attr.max_pages = PAGES;
	attr.max_grants = 2;
	attr.raw = raw;
	return attr;
}

static void open_store(bool raw)
{
	const struct ferry_conn_attr attr = granting(raw);

	make_pair(&attr, &blocking_ops);
	store.ours = MUST(alloc_pages(GFP_KERNEL | __GFP_COMP, ORDER));
	store.theirs = MUST(alloc_pages(GFP_KERNEL | __GFP_COMP | __GFP_ZERO, ORDER));
}

/* A failed case leaks the pages, which the device may still have. */
static void close_store(void)
{
	unregister();
	__free_pages(store.ours, ORDER);
	__free_pages(store.theirs, ORDER);
}

static int grant(struct op *op, const struct ferry_io *io, u32 flags, struct ferry_io_grant *out)
{
	arm(op, io);
	guard(irqsave)();
	return ferry_grant(rig.near.conn, &op->io, flags, out);
}

static void end_grant(const struct ferry_io_grant *granted)
{
	guard(irqsave)();
	ferry_grant_end(rig.near.conn, granted);
}

/* Every other page, backwards. The first entry starts `skip` bytes in, and with `gaps` all do. */
static size_t build_list(int nents, u32 skip, bool gaps)
{
	size_t total = 0;

	sg_init_table(store.sgl, nents);
	for (int i = 0; i < nents; i++) {
		u32 start = gaps || i == 0 ? skip : 0;

		sg_set_page(&store.sgl[i], store.ours + 2 * (nents - i), PAGE_SIZE - start, start);
		total += PAGE_SIZE - start;
	}
	return total;
}

static void fill_list(int nents, size_t len)
{
	memset(page_address(store.ours), GUARD, PAGE_SIZE << ORDER);
	get_random_bytes(store.sent, len);
	CHECK_EQ(sg_copy_from_buffer(store.sgl, nents, store.sent, len), len);
}

/* The peer reads the memory of `io`, which store.sgl describes, and overwrites it. */
static void serve(const struct ferry_io *io, int nents, size_t len, bool invalidate)
{
	struct ferry_io peer = { .op = FERRY_IO_READ, .page = store.theirs, .len = len };
	struct ferry_io_grant granted;
	struct ferry_msg *msg;

	fill_list(nents, len);
	CHECK_EQ(grant(&rig.ops[0], io, BOTH, &granted), 0);
	CHECK(granted.remote.addr < PAGE_SIZE);
	exchange(rig.near.conn, rig.far.conn, "command");

	peer.remote = granted.remote;
	CHECK_EQ(run(rig.far.conn, &peer), 0);
	CHECK(!memcmp(page_address(store.theirs), store.sent, len));
	memset(page_address(store.theirs), GUARD, len);
	peer.op = FERRY_IO_WRITE;
	CHECK_EQ(run(rig.far.conn, &peer), 0);
	peer.op = invalidate ? FERRY_IO_SEND_INVALIDATE : FERRY_IO_SEND;
	peer.len = 1;
	CHECK_EQ(run(rig.far.conn, &peer), 0);

	msg = MUST(ferry_recv(rig.near.conn, PATIENCE_MS));
	EXPECT_EQ(msg->kind, invalidate ? FERRY_MSG_INVALIDATED : FERRY_MSG_PLAIN);
	CHECK(!ferry_msg_finish(msg));
	CHECK_EQ(atomic_read(&rig.ops[0].ended), 0);
	end_grant(&granted);
	CHECK_EQ(finish(&rig.ops[0]), 0);
	CHECK(!memchr_inv(page_address(store.ours), GUARD, PAGE_SIZE << ORDER));
	end_grant(&granted);
}

static void serve_bio(void)
{
	struct scatterlist room[3];
	struct bio_vec vecs[3];
	struct bio bio;
	struct ferry_io io = { .bio = &bio, .sgl = room, .nents = ARRAY_SIZE(room) };
	struct ferry_io_grant granted;
	size_t len = build_list(ARRAY_SIZE(vecs), 512, false);

	bio_init(&bio, NULL, vecs, ARRAY_SIZE(vecs), REQ_OP_READ);
	for (int i = 0; i < ARRAY_SIZE(vecs); i++)
		__bio_add_page(&bio, sg_page(&store.sgl[i]), PAGE_SIZE, 0);
	bio_advance(&bio, 512);
	sg_init_table(room, ARRAY_SIZE(room));
	serve(&io, ARRAY_SIZE(vecs), len, true);

	io.nents--;
	CHECK_EQ(grant(&rig.ops[0], &io, BOTH, &granted), -ERANGE);
	bio.bi_opf = REQ_OP_DISCARD;
	CHECK_EQ(grant(&rig.ops[0], &io, BOTH, &granted), -EINVAL);
	bio_uninit(&bio);
}

static void check_refusals(void)
{
	const struct ferry_io page = { .page = store.ours, .len = 1 };
	struct ferry_io_grant granted, first;
	struct op *op = &rig.ops[2];

	CHECK_EQ(grant(op, &page, 0, &granted), -EINVAL);
	CHECK_EQ(grant(op, &page, BOTH | FERRY_SET_BASE, &granted), -EINVAL);
	CHECK_EQ(grant(op, IO(.len = 1), BOTH, &granted), -EINVAL);
	CHECK_EQ(grant(op, IO(.page = store.ours, .len = 1, .body = new_buf(rig.near.conn, 1)),
		       BOTH, &granted), -EINVAL);
	CHECK_EQ(grant(op, IO(.page = store.ours, .len = SIZE + 1), BOTH, &granted), -ERANGE);
	build_list(2, 64, true);
	CHECK_EQ(grant(op, IO(.sgl = store.sgl, .nents = 2), BOTH, &granted), -ERANGE);

	CHECK_EQ(grant(&rig.ops[0], &page, FERRY_REMOTE_READ, &first), 0);
	CHECK_EQ(grant(&rig.ops[1], &page, FERRY_REMOTE_READ, &granted), 0);
	CHECK_EQ(grant(op, &page, BOTH, &granted), -EAGAIN);
	end_grant(&first);
	WAIT_UNTIL(atomic_read(&rig.near.rooms));
	CHECK_EQ(finish(&rig.ops[0]), 0);

	/* The one that is left does not allow this. iWARP tells only the owner. */
	*(u8 *)page_address(store.ours) = 0;
	exchange(rig.near.conn, rig.far.conn, "command");
	run(rig.far.conn, IO(.op = FERRY_IO_WRITE, .page = store.theirs, .len = 1,
			     .remote = granted.remote));
	CHECK_EQ(finish(&rig.ops[1]), -EKEYREJECTED);
	CHECK_EQ(*(u8 *)page_address(store.ours), 0);
	CHECK_EQ(grant(op, &page, BOTH, &granted), -EKEYREJECTED);
	CHECK_EQ(atomic_read(&op->ended), 0);
}

static void grants_on(bool raw)
{
	open_store(raw);
	for (int invalidate = 0; invalidate < 2; invalidate++) {
		size_t len = build_list(1, 100, false);

		serve(IO(.page = sg_page(store.sgl), .offset = 100, .len = len), 1, len, invalidate);
		len = build_list(PAGES, 1000, false);
		serve(IO(.sgl = store.sgl, .nents = PAGES), PAGES, len, invalidate);
	}
	if (IS_ENABLED(CONFIG_BLOCK))
		serve_bio();
	check_refusals();
	close_store();
}

void test_grants(void)
{
	grants_on(false);
}

void test_raw_grants(void)
{
	grants_on(true);
}

/* More than the peer has receives for, so that some wait. */
static void send_list(struct ferry_buf *header, int nents, u32 skip, bool gaps)
{
	size_t len = build_list(nents, skip, gaps), start = header ? ferry_buf_len(header) : 0;
	int count = small.recv_depth + 2;
	char text[8] = {};

	fill_list(nents, len);
	for (int i = 0; i < count; i++) {
		struct ferry_io *io = arm(&rig.ops[i], IO(.header = i ? NULL : header,
							  .sgl = store.sgl, .nents = nents));

		guard(irqsave)();
		EXPECT_EQ(ferry_post(rig.near.conn, io), 0);
	}
	for (int i = 0; i < count; i++, start = 0) {
		struct ferry_msg *msg = MUST(ferry_recv(rig.far.conn, PATIENCE_MS));

		EXPECT_EQ(msg->len, start + len);
		EXPECT(!ferry_msg_read(msg, 0, text, start) && !strncmp(text, "header", start));
		EXPECT(!ferry_msg_read(msg, start, store.seen, len));
		EXPECT(!memcmp(store.seen, store.sent, len));
		CHECK(!ferry_msg_finish(msg));
		CHECK_EQ(finish(&rig.ops[i]), 0);
	}
}

static void page_sends_on(bool raw)
{
	struct ferry_buf *header;

	open_store(raw);
	header = text_buf(rig.near.conn, "header");
	send_list(NULL, 1, 100, false);
	send_list(header, 3, 64, true);
	send_list(header, PAGES, 1000, false);
	exchange(rig.near.conn, rig.far.conn, "and a plain one");

	build_list(PAGES, 64, true);
	CHECK_EQ(run(rig.near.conn, IO(.header = header, .sgl = store.sgl, .nents = PAGES)),
		 -ERANGE);
	CHECK_EQ(ferry_buf_len(header), 6);
	close_store();
}

void test_page_sends(void)
{
	page_sends_on(false);
}

void test_raw_page_sends(void)
{
	page_sends_on(true);
}

static void write_again(struct ferry_conn *conn, struct ferry_io *io, int err)
{
	rounds += !err;
	err = err ?: ferry_post(conn, io);
	if (err)
		op_done(conn, io, err);
}

/* The pages are the owner's again, so whatever lands from now on shows. */
static void poison(struct ferry_conn *conn, struct ferry_io *io, int err)
{
	memset(page_address(io->page), GUARD, io->len);
	op_done(conn, io, err);
}

/* The peer writes zeros into a grant for as long as it can. */
static struct ferry_io_grant start_flood(void)
{
	struct ferry_io_grant granted;

	rounds = 0;
	open_store(false);
	memset(page_address(store.ours), GUARD, SIZE);
	CHECK_EQ(grant(&rig.ops[0], IO(.page = store.ours, .len = SIZE, .done = poison),
		       FERRY_REMOTE_WRITE, &granted), 0);
	exchange(rig.near.conn, rig.far.conn, "command");
	for (int i = 1; i <= small.send_depth; i++)
		CHECK_EQ(ferry_post(rig.far.conn,
				    arm(&rig.ops[i], IO(.op = FERRY_IO_WRITE, .done = write_again,
							.page = store.theirs, .len = SIZE,
							.remote = granted.remote))), 0);
	WAIT_UNTIL(READ_ONCE(rounds) > 4 && !memchr_inv(page_address(store.ours), 0, SIZE));
	return granted;
}

/* Returns how many bytes have landed since the pages came back. */
static size_t end_flood(void)
{
	u8 *bytes = page_address(store.ours);
	size_t landed = 0;

	for (int i = 1; i <= small.send_depth; i++)
		CHECK(finish(&rig.ops[i]));
	WAIT_UNTIL(atomic_read(&rig.near.releases) && atomic_read(&rig.far.releases));
	for (size_t i = 0; i < SIZE; i++)
		landed += bytes[i] != GUARD;
	return landed;
}

void test_grant_revoked(void)
{
	struct ferry_io_grant granted = start_flood();
	size_t landed;
	int err;

	end_grant(&granted);
	err = finish(&rig.ops[0]);
	landed = end_flood();
	/* The WRITE that finds the key dead may end the connection first. */
	CHECK(!err || err == ferry_conn_error(rig.near.conn));
	/* rxe does not wait for the one packet that it is placing. */
	CHECK(landed <= (rig.iwarp ? 0 : 4096));
	close_store();
}

static bool keys_stay;
module_param(keys_stay, bool, 0444);
MODULE_PARM_DESC(keys_stay, "The device has been made to fail every deregistration");

void test_grant_closed(void)
{
	start_flood();
	ferry_close(rig.near.conn);
	CHECK_EQ(finish(&rig.ops[0]), keys_stay ? -EBUSY : -ECANCELED);
	CHECK_EQ(end_flood(), 0);
	close_store();
}

/* As when its module is unloaded. */
void test_grant_unregistered(void)
{
	start_flood();
	unregister();
	CHECK(atomic_read(&rig.ops[0].ended) && rig.ops[0].err);
	CHECK_EQ(end_flood(), 0);
	close_store();
}

/* Waits until somebody deletes the device. */
void test_grant_removal(void)
{
	struct ferry_buf *orphan;

	start_flood();
	orphan = text_buf(rig.near.conn, "orphan");
	WRITE_ONCE(flooding, true);
	WAIT_UNTIL(atomic_read(&rig.removed));
	CHECK(finish(&rig.ops[0]));
	CHECK_EQ(end_flood(), 0);

	ferry_listener_free(rig.listener);
	rig.listener = NULL;
	CHECK_EQ(inet_pton_with_scope(&init_net, AF_INET, other_address, "0", &rig.address), 0);
	listen_with(accept_request, &small);
	join(&rig.near2, &rig.far2, &small, &blocking_ops, NULL);
	CHECK_EQ(run(rig.near2.conn, IO(.body = orphan)), -ENODEV);
	CHECK_EQ(run(rig.near2.conn, IO(.header = orphan)), -ENODEV);
	exchange(rig.near2.conn, rig.far2.conn, "it lives on");
	close_store();
}

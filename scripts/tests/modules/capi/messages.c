// SPDX-License-Identifier: GPL-2.0
/* Buffers, sending, receiving and ending. */

#include <linux/irq_work.h>
#include <linux/sizes.h>

#include "rig.h"

/* Large enough to be in two pieces. */
#define LARGE (SZ_64K + 100)

static void large_message(struct ferry_conn *near, struct ferry_conn *far)
{
	struct ferry_buf *buf = new_buf(near, LARGE);
	size_t at, len, i, pieces = 0, wrong = 0;
	struct ferry_msg *msg;
	const u8 *seen;
	u8 *data, seam[4];

	CHECK_EQ(ferry_buf_set_len(buf, LARGE), 0);
	for (at = 0; (data = ferry_buf_data(buf, at, &len)); at += len, pieces++)
		for (i = 0; i < len; i++)
			data[i] = (at + i) % 251;
	CHECK(at == LARGE && len == 0 && pieces == 2);
	CHECK_EQ(run(near, IO(.body = buf)), 0);

	msg = MUST(ferry_recv(far, PATIENCE_MS));
	for (at = 0; (seen = ferry_msg_data(msg, at, &len)); at += len) {
		for (i = 0; i < len; i++)
			wrong += seen[i] != (at + i) % 251;
		if (at) {
			CHECK_EQ(ferry_msg_read(msg, at - 2, seam, 4), 0);
			CHECK(seam[0] == (at - 2) % 251 && seam[3] == (at + 1) % 251);
		}
	}
	CHECK(at == LARGE && msg->len == LARGE && !wrong);
	CHECK_EQ(ferry_msg_read(msg, LARGE - 3, seam, 4), -EMSGSIZE);
	CHECK_EQ(ferry_msg_read(msg, SIZE_MAX, seam, 4), -EMSGSIZE);
	CHECK(!ferry_msg_finish(msg));
}

void test_buffers(void)
{
	static struct ferry_status status;
	struct ferry_conn_attr attr = small;
	struct ferry_buf *header, *body;
	struct ferry_conn *near, *far;
	char text[64] = {};

	attr.max_message = LARGE;
	make_pair(&attr, &blocking_ops);
	near = rig.near.conn;
	far = rig.far.conn;
	header = text_buf(near, "head ");
	body = text_buf(near, "body");

	CHECK_EQ(ferry_buf_append(body, text, 61), -EMSGSIZE);
	CHECK_EQ(ferry_buf_set_len(body, 65), -EMSGSIZE);
	CHECK_EQ(ferry_buf_read(body, 1, text, 4), -EMSGSIZE);
	CHECK_EQ(ferry_buf_read(body, 1, text, 3), 0);
	CHECK(!memcmp(text, "ody", 3));

	/* A refusal leaves each buffer with the caller. */
	CHECK_EQ(ferry_post(near, IO(.body = body)), -EINVAL);
	CHECK_EQ(run(near, IO(.header = body, .body = body)), -EBUSY);
	CHECK_EQ(run(near, IO(.op = 99, .body = body)), -EOPNOTSUPP);
	CHECK_EQ(ferry_buf_len(body), 4);
	CHECK_EQ(PTR_ERR(ferry_recv(far, 10)), -ETIME);

	CHECK_EQ(ferry_post(near, arm(&rig.ops[0], IO(.header = header, .body = body))), 0);
	CHECK(!ferry_msg_finish(next_msg(far, "head body")));
	CHECK_EQ(finish(&rig.ops[0]), 0);
	CHECK_EQ(ferry_buf_len(header), 5);

	CHECK_EQ(run(near, IO()), 0);
	CHECK(!ferry_msg_finish(next_msg(far, "")));
	large_message(near, far);

	ferry_get_status(near, &status);
	CHECK_EQ(status.sent_messages, 3);
	CHECK_EQ(status.sent_bytes, 9 + LARGE);
	CHECK_EQ(status.wire, FERRY_WIRE_PACED);
	CHECK_EQ(status.config.send_depth, attr.send_depth);
}

static void post_number(struct op *op, struct ferry_buf *buf, u32 number, bool quiet)
{
	CHECK_EQ(ferry_buf_set_len(buf, 0), 0);
	CHECK_EQ(ferry_buf_append(buf, &number, sizeof(number)), 0);
	arm(op, IO(.body = buf, .more = true, .quiet = quiet));
	CHECK_EQ(ferry_post(rig.near.conn, &op->io), 0);
}

/* Finishes all that is kept, and returns how many buffers that was. */
static int take_kept(u32 *next)
{
	struct ferry_msg *msg, *after;
	int buffers = 0;
	LIST_HEAD(kept);
	u32 number;

	scoped_guard(spinlock_irqsave, &rig.lock)
		list_splice_init(&rig.far.kept, &kept);
	list_for_each_entry_safe(msg, after, &kept, list) {
		for (buffers++; msg; msg = ferry_msg_finish(msg)) {
			EXPECT_EQ(ferry_msg_read(msg, 0, &number, sizeof(number)), 0);
			EXPECT_EQ(number, (*next)++);
		}
	}
	return buffers;
}

static u64 arrived(void)
{
	struct ferry_status status;

	ferry_get_status(rig.far.conn, &status);
	return status.received_messages;
}

void test_kept_messages(void)
{
	u32 sent = 0, next = 0;
	struct ferry_buf *bufs[4];
	int round, i, buffers = 0;
	size_t len;

	make_pair(&small, &keeping_ops);
	CHECK_EQ(PTR_ERR(ferry_recv(rig.far.conn, 1)), -EINVAL);
	for (i = 0; i < ARRAY_SIZE(bufs); i++)
		bufs[i] = new_buf(rig.near.conn, sizeof(sent));

	/* More rounds than receive buffers, so they have to come back. */
	for (round = 0; round < 12; round++) {
		for (i = 0; i < ARRAY_SIZE(bufs); i++)
			post_number(&rig.ops[i], bufs[i], sent++, true);
		ferry_post_queued(rig.near.conn);
		WAIT_UNTIL((buffers += take_kept(&next), next == sent));
		CHECK_EQ(ferry_flush(rig.near.conn), 0);
		for (i = 0; i < ARRAY_SIZE(bufs); i++)
			CHECK_EQ(finish(&rig.ops[i]), 0);
	}
	CHECK(buffers < sent);

	/* With every buffer kept, a message stays posted. */
	for (i = 0; i < small.recv_depth; i++) {
		post_number(&rig.ops[0], bufs[0], sent++, false);
		ferry_post_queued(rig.near.conn);
		CHECK_EQ(finish(&rig.ops[0]), 0);
	}
	post_number(&rig.ops[0], bufs[0], sent, false);
	ferry_post_queued(rig.near.conn);
	msleep(100);
	CHECK_EQ(ferry_buf_len(bufs[0]), -EBUSY);
	CHECK_EQ(ferry_buf_append(bufs[0], "x", 1), -EBUSY);
	CHECK(!ferry_buf_data(bufs[0], 0, &len));
	CHECK_EQ(ferry_buf_free(bufs[0]), -EBUSY);
	CHECK_EQ(ferry_post(rig.near.conn, arm(&rig.ops[1], IO(.body = bufs[0]))), -EBUSY);

	WAIT_UNTIL(arrived() == sent);
	unregister();
	CHECK(atomic_read(&rig.ops[0].ended) == 1 && rig.ops[0].err);
	scoped_guard(irqsave)
		take_kept(&next);
	CHECK_EQ(next, sent);
}

static atomic_t counted;

static int count_in_order(struct ferry_conn *conn, struct ferry_msg *msg, void *ctx)
{
	u32 number = ~0;

	ferry_msg_read(msg, 0, &number, sizeof(number));
	EXPECT_EQ(number, atomic_fetch_inc(&counted));
	return FERRY_MSG_DONE;
}

static void post_in_interrupt(struct irq_work *work)
{
	EXPECT(in_hardirq());
	EXPECT_EQ(ferry_post(rig.near.conn, &rig.ops[4].io), 0);
	ferry_close(rig.near.conn);
}

void test_any_context(void)
{
	const struct ferry_conn_ops ops = { .received = count_in_order, .release = note_release };
	static struct irq_work work = IRQ_WORK_INIT(post_in_interrupt);
	struct ferry_buf *last;
	u32 number;

	atomic_set(&counted, 0);
	make_pair(&small, &ops);
	last = new_buf(rig.near.conn, sizeof(number));
	for (number = 0; number < 4; number++)
		post_number(&rig.ops[number], new_buf(rig.near.conn, 4), number, false);
	CHECK_EQ(ferry_buf_append(last, &number, sizeof(number)), 0);
	arm(&rig.ops[4], IO(.body = last));
	irq_work_queue(&work);
	irq_work_sync(&work);

	ferry_close_wait(rig.near.conn);
	CHECK_EQ(atomic_read(&rig.near.releases), 1);
	for (number = 0; number < 5; number++)
		CHECK(atomic_read(&rig.ops[number].ended) == 1 && !rig.ops[number].err);
	WAIT_UNTIL(atomic_read(&counted) == 5);
	CHECK_EQ(ferry_post(rig.near.conn, &rig.ops[4].io), -ECANCELED);
}

static u32 ends_of(struct ferry_conn *conn)
{
	struct ferry_status status;

	ferry_get_status(conn, &status);
	return status.ends;
}

void test_ending(void)
{
	struct ferry_conn *near, *far;

	make_pair(&small, &blocking_ops);
	near = rig.near.conn;
	far = rig.far.conn;
	CHECK_EQ(run(near, IO(.body = text_buf(near, "last"))), 0);
	CHECK_EQ(ferry_shutdown(near, 99), -EOPNOTSUPP);
	CHECK_EQ(ferry_shutdown(near, FERRY_UNTIL_ARRIVED), 0);
	CHECK_EQ(run(near, IO()), -EPIPE);
	CHECK(!ferry_msg_finish(next_msg(far, "last")));
	CHECK(!ferry_recv(far, PATIENCE_MS));
	CHECK_EQ(ends_of(far), FERRY_INPUT_ENDED);
	exchange(far, near, "the other way");

	CHECK_EQ(ends_of(near), FERRY_OUTPUT_ENDED);
	ferry_acknowledge_end(far);
	CHECK_EQ(ferry_shutdown(near, FERRY_UNTIL_READ), 0);
	CHECK_EQ(ends_of(near), FERRY_OUTPUT_ENDED | FERRY_OUTPUT_READ);
}

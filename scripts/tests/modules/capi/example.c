// SPDX-License-Identifier: GPL-2.0
/* The example of Documentation/c-api.rst, and a server for it. */

#include "rig.h"

static int ask(struct ferry_client *client, struct sockaddr *server, u64 *value,
	       u32 timeout_ms)
{
	struct ferry_dial_attr dial = { .peer = server };
	struct ferry_io io = {};
	struct ferry_conn *conn;
	struct ferry_msg *msg;
	int err;

	conn = ferry_dial(client, &dial, NULL, NULL, NULL);
	if (IS_ERR(conn))
		return PTR_ERR(conn);
	err = ferry_wait_connected(conn);
	if (err)
		goto close;

	io.body = ferry_buf_alloc(conn, sizeof(*value));
	err = PTR_ERR_OR_ZERO(io.body);
	if (err)
		goto close;
	ferry_buf_append(io.body, value, sizeof(*value));
	err = ferry_run(conn, &io, timeout_ms);
	ferry_buf_free(io.body);
	if (err)
		goto close;

	msg = ferry_recv(conn, timeout_ms) ?: ERR_PTR(-EPIPE);
	err = PTR_ERR_OR_ZERO(msg);
	if (err)
		goto close;
	err = ferry_msg_read(msg, 0, value, sizeof(*value));
	while (msg)
		msg = ferry_msg_finish(msg);
close:
	ferry_close(conn);
	ferry_conn_put(conn);
	return err;
}

static int add_one(struct ferry_conn *conn, struct ferry_msg *msg, void *ctx)
{
	struct ferry_io *answer = &rig.ops[0].io;
	u64 value = 0;

	EXPECT_EQ(ferry_msg_read(msg, 0, &value, sizeof(value)), 0);
	value++;
	EXPECT_EQ(ferry_buf_append(answer->body, &value, sizeof(value)), 0);
	EXPECT_EQ(ferry_post(conn, answer), 0);
	return FERRY_MSG_DONE;
}

void test_example(void)
{
	const struct ferry_conn_ops ops = { .received = add_one, .release = note_release };
	u64 value = 41;

	/* A buffer serves any connection on its device. */
	make_pair(&small, &blocking_ops);
	arm(&rig.ops[0], IO(.body = new_buf(rig.far.conn, sizeof(value))));
	rig.accepting = &rig.far2;
	rig.acceptor = (struct ferry_owner){ .ops = &ops, .ctx = &rig.far2 };
	CHECK_EQ(ask(rig.client, (struct sockaddr *)&rig.listening, &value, PATIENCE_MS), 0);
	CHECK_EQ(value, 42);
}

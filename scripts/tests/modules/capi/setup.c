// SPDX-License-Identifier: GPL-2.0
/* Devices, connecting by address, and how long handles and contexts live. */

#include <linux/device.h>
#include <linux/slab.h>
#include <net/net_namespace.h>

#include "rig.h"

static u16 port_of(const struct sockaddr_storage *address)
{
	return ntohs(((const struct sockaddr_in *)address)->sin_port);
}

static bool is_ours(const struct sockaddr_storage *address)
{
	return address->ss_family == AF_INET &&
	       ((const struct sockaddr_in *)address)->sin_addr.s_addr ==
	       ((struct sockaddr_in *)&rig.address)->sin_addr.s_addr;
}

void test_devices(void)
{
	static struct ferry_gid gids[64];
	struct device *parent = ferry_device_parent(rig.dev);
	int i, ours = 0, count = ferry_list_gids(&init_net, NULL, 0);

	CHECK_EQ(PTR_ERR_OR_ZERO(parent), 0);
	CHECK(!parent || device_is_registered(parent));
	put_device(parent);
	CHECK(ferry_device_vectors(rig.dev) >= 1);
	CHECK_EQ(ferry_device_features(rig.dev), rig.port.features);
	CHECK(rig.port.features & FERRY_CAN_INVALIDATE);

	CHECK(count > 1 && count <= ARRAY_SIZE(gids));
	memset(gids, 0, sizeof(gids));
	CHECK_EQ(ferry_list_gids(NULL, gids, 1), count);
	CHECK(gids[0].port && !gids[1].port);
	CHECK_EQ(ferry_list_gids(NULL, gids, ARRAY_SIZE(gids)), count);
	for (i = 0; i < count; i++)
		ours += !strcmp(gids[i].device, rig.name);
	CHECK(ours);

	CHECK_EQ(atomic_read(&rig.removed), 0);
	unregister();
	CHECK_EQ(atomic_read(&rig.removed), 1);
}

/* The first byte of the request's private data says what to do with it. */
static void answer(struct ferry_request *req, void *ctx)
{
	static const char too_long[FERRY_PRIVATE_SIZE];
	struct ferry_accept_attr accept = { too_long, sizeof(too_long), 1, true };
	const struct ferry_owner owner = { .ops = &blocking_ops, .ctx = &rig.far };
	struct ferry_refusal why;
	struct ferry_conn *conn;
	struct ferry_ends ends;

	EXPECT(ctx == &rig && ferry_request_device(req) == rig.dev);
	EXPECT_EQ(ferry_request_ends(req, &ends), 0);
	EXPECT(is_ours(&ends.peer) && is_ours(&ends.local));
	switch (ends.private_data.data[0]) {
	case 'r':
		EXPECT_EQ(ferry_reject(req, too_long, sizeof(too_long)), -ERANGE);
		EXPECT_EQ(ferry_reject(req, "busy", 4), 0);
		break;
	case 'a':
		EXPECT_EQ(PTR_ERR(ferry_accept(req, &accept, &owner, &why)), -ERANGE);
		EXPECT_EQ(why.field, FERRY_FIELD_PRIVATE_DATA);
		accept.private_data = "welcome";
		accept.private_len = 7;
		conn = ferry_accept(req, &accept, &owner, NULL);
		if (EXPECT_EQ(PTR_ERR_OR_ZERO(conn), 0))
			WRITE_ONCE(rig.far.conn, conn);
		break;
	default:
		return;
	}
	EXPECT_EQ(ferry_request_ends(req, &ends), -EALREADY);
	EXPECT_EQ(ferry_reject(req, NULL, 0), -EALREADY);
	EXPECT_EQ(PTR_ERR(ferry_accept(req, NULL, NULL, NULL)), -EALREADY);
}

static int ask(struct end *end, const char *wish)
{
	const struct ferry_dial_attr dial = {
		.net = &init_net,
		.peer = (struct sockaddr *)&rig.listening,
		.local = (struct sockaddr *)&rig.address,
		.timeout_ms = PATIENCE_MS,
		.private_data = wish,
		.private_len = strlen(wish),
	};
	const struct ferry_owner owner = { .ops = &blocking_ops, .ctx = end };
	struct ferry_conn_attr attr = small;

	attr.use_vector = true;
	attr.vector = ferry_device_vectors(rig.dev) + 1;
	end->conn = MUST(ferry_dial(rig.client, &dial, &attr, &owner, NULL));
	return ferry_wait_connected(end->conn);
}

void test_handshake(void)
{
	struct ferry_ends ends;

	listen_with(answer, &small);
	CHECK(is_ours(&rig.listening) && port_of(&rig.listening));

	CHECK_EQ(ask(&rig.near2, "reject"), -EPERM);
	CHECK_EQ(ferry_conn_ends(rig.near2.conn, &ends), 0);
	CHECK(!memcmp(ends.private_data.data, "busy", 4));
	CHECK_EQ(ferry_conn_error(rig.near2.conn), -EPERM);
	/* Nobody has closed it, but it has failed for good. */
	WAIT_UNTIL(atomic_read(&rig.near2.releases));
	CHECK(atomic_read(&rig.near2.changes));
	CHECK_EQ(ask(&rig.far2, "ignore"), -EPERM);

	CHECK_EQ(ask(&rig.near, "accept"), 0);
	CHECK_EQ(ferry_conn_state(rig.near.conn), FERRY_STATE_CONNECTED);
	CHECK_EQ(ferry_conn_error(rig.near.conn), 0);
	CHECK_EQ(ferry_conn_ends(rig.near.conn, &ends), 0);
	CHECK_EQ(port_of(&ends.peer), port_of(&rig.listening));
	CHECK_EQ(ends.private_data.length, 7);
	CHECK(!memcmp(ends.private_data.data, "welcome", 7));

	ferry_listener_free(rig.listener);
	rig.listener = NULL;
	CHECK(rig.far.conn);
	exchange(rig.near.conn, rig.far.conn, "after the listener");
}

static struct ferry_status *status_of(struct ferry_conn *conn)
{
	static struct ferry_status status;

	ferry_get_status(conn, &status);
	return &status;
}

void test_wires(void)
{
	const struct ferry_listen_attr listen = {
		.local = (struct sockaddr *)&rig.address, .request = accept_request,
		.shared = true, .shared_connections = 2, .shared_buffers = 4,
	};
	const struct ferry_conn_attr attr = {
		.max_message = 100, .send_depth = 2, .recv_depth = 3, .backlog = 4,
		.poll_budget = 5, .linger_ms = 6000, .peer_timeout_ms = 70000, .max_segments = 1,
		.raw = true,
	};
	const struct ferry_config wanted = {
		.max_message = 100, .send_depth = 2, .recv_depth = 3, .backlog = 4,
		.poll_budget = 5, .linger_ms = 6000, .peer_timeout_ms = 70000, .max_segments = 1,
	};

	make_pair(&attr, &blocking_ops);
	CHECK_EQ(status_of(rig.near.conn)->wire, FERRY_WIRE_RAW);
	CHECK(!memcmp(&status_of(rig.near.conn)->config, &wanted, sizeof(wanted)));
	exchange(rig.near.conn, rig.far.conn, "raw");
	ferry_listener_free(rig.listener);
	rig.listener = NULL;

	if (!(rig.port.features & FERRY_CAN_SHARE_RECEIVES))
		return;
	rig.listener = MUST(ferry_listen(rig.client, &listen, NULL, NULL));
	ferry_listener_address(rig.listener, &rig.listening);
	join(&rig.near2, &rig.far2, &small, &blocking_ops, NULL);
	/* The default of a shared pool. */
	CHECK_EQ(status_of(rig.far2.conn)->config.send_depth, 8);
	exchange(rig.near2.conn, rig.far2.conn, "shared");
}

void test_refusals(void)
{
	const struct sockaddr unix_address = { .sa_family = AF_UNIX };
	const struct ferry_owner owner = { .ops = &blocking_ops, .ctx = &rig.near };
	struct ferry_listen_attr listen = { .local = (struct sockaddr *)&rig.address };
	struct ferry_dial_attr dial = { .peer = &unix_address };
	struct ferry_conn_attr attr = { .backlog = FERRY_MAX_BACKLOG + 1 };
	struct ferry_refusal why;

	CHECK_EQ(PTR_ERR(ferry_dial(rig.client, &dial, NULL, &owner, &why)), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_PEER_ADDRESS);
	CHECK_EQ(PTR_ERR(ferry_listen(rig.client, &listen, NULL, &why)), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_NONE);

	listen_with(accept_request, &small);
	listen.local = (struct sockaddr *)&rig.listening;
	listen.request = accept_request;
	CHECK_EQ(PTR_ERR(ferry_listen(rig.client, &listen, NULL, NULL)), -EADDRINUSE);

	dial.peer = listen.local;
	CHECK_EQ(PTR_ERR(ferry_dial(rig.client, &dial, &attr, &owner, &why)), -ERANGE);
	CHECK_EQ(why.field, FERRY_FIELD_BACKLOG);
	CHECK_EQ(why.limit_owner, FERRY_LIMIT_FERRY);
	CHECK_EQ(why.limit, FERRY_MAX_BACKLOG);
	dial.private_data = &rig;
	dial.private_len = FERRY_MAX_DIAL_DATA;
	CHECK_EQ(PTR_ERR(ferry_dial(rig.client, &dial, &small, &owner, &why)), -ERANGE);
	CHECK_EQ(why.field, FERRY_FIELD_PRIVATE_DATA);

	unregister();
	CHECK_EQ(atomic_read(&rig.near.releases) + atomic_read(&rig.near.changes), 0);
}

/* The test on the next address of the subnet listens on this port, then dials it here. */
#define CLASS_PORT 7471

void test_traffic_class(void)
{
	struct sockaddr_in ours = *(struct sockaddr_in *)&rig.address, theirs;
	const struct ferry_owner owner = { .ops = &blocking_ops, .ctx = &rig.near };
	const struct ferry_dial_attr dial = {
		.peer = (struct sockaddr *)&theirs,
		.use_traffic_class = true,
		.traffic_class = 0x68,
	};
	const struct ferry_listen_attr listen = {
		.local = (struct sockaddr *)&ours,
		.request = accept_request,
		.use_traffic_class = true,
		.traffic_class = 0x48,
	};

	ours.sin_port = htons(CLASS_PORT);
	theirs = ours;
	be32_add_cpu(&theirs.sin_addr.s_addr, 1);
	rig.accepting = &rig.far;
	rig.acceptor = (struct ferry_owner){ .ops = &blocking_ops, .ctx = &rig.far };
	rig.listener = MUST(ferry_listen(rig.client, &listen, &small, NULL));

	rig.near.conn = MUST(ferry_dial(rig.client, &dial, &small, &owner, NULL));
	CHECK_EQ(ferry_wait_connected(rig.near.conn), 0);
	CHECK_EQ(run(rig.near.conn, IO(.body = text_buf(rig.near.conn, "dialled"))), 0);

	WAIT_UNTIL(READ_ONCE(rig.far.conn));
	CHECK_EQ(ferry_wait_connected(rig.far.conn), 0);
	CHECK_EQ(run(rig.far.conn, IO(.body = text_buf(rig.far.conn, "accepted"))), 0);
}

/* A server that holds no reference, closes from its callback and frees its context. */
static int hang_up(struct ferry_conn *conn, struct ferry_msg *msg, void *ctx)
{
	ferry_close(conn);
	return FERRY_MSG_DONE;
}

static void free_context(void *ctx)
{
	struct end **end = ctx;

	note_release(*end);
	kfree(ctx);
}

static void accept_and_forget(struct ferry_request *req, void *ctx)
{
	const struct ferry_conn_ops ops = { .received = hang_up, .release = free_context };
	struct end *end = &rig.far;
	struct ferry_owner owner = { .ops = &ops, .ctx = kmemdup(&end, sizeof(end), GFP_KERNEL) };
	struct ferry_conn *conn = ferry_accept(req, NULL, &owner, NULL);

	if (EXPECT_EQ(PTR_ERR_OR_ZERO(conn), 0))
		ferry_conn_put(conn);
}

void test_lifetimes(void)
{
	const struct ferry_dial_attr dial = { .peer = (struct sockaddr *)&rig.listening };
	struct ferry_conn_attr attr = small;
	struct ferry_conn *conn;
	struct ferry_buf *buf;

	/* Too large for kmalloc, so that freeing its backlog would sleep. */
	attr.backlog = FERRY_MAX_BACKLOG;
	listen_with(accept_and_forget, &small);
	conn = MUST(ferry_dial(rig.client, &dial, &attr, NULL, NULL));
	CHECK(ferry_conn_get(conn) == conn);
	ferry_conn_put(conn);
	CHECK_EQ(ferry_wait_connected(conn), 0);
	buf = text_buf(conn, "bye");
	CHECK_EQ(atomic_read(&rig.far.releases), 0);
	run(conn, IO(.body = buf));
	WAIT_UNTIL(atomic_read(&rig.far.releases));
	CHECK_EQ(PTR_ERR(ferry_recv(conn, PATIENCE_MS)), -ECONNRESET);
	CHECK_EQ(run(conn, IO(.body = buf)), -ECONNRESET);

	unregister();
	msleep(100);
	CHECK_EQ(ferry_conn_state(conn), FERRY_STATE_FAILED);
	scoped_guard(irqsave)
		ferry_conn_put(conn);
}

// SPDX-License-Identifier: GPL-2.0
/* Fixed connections, and programmed endpoints whose far end is a fixed connection. */

#include <linux/mm.h>
#include <linux/sched.h>

#include "rig.h"

static struct ferry_source_attr source(void)
{
	return (struct ferry_source_attr){
		.device = rig.name, .ip = (struct sockaddr *)&rig.address,
	};
}

static struct ferry_conn *new_fixed(struct end *end, const struct ferry_source_attr *from)
{
	const struct ferry_owner owner = { .ops = &blocking_ops, .ctx = end };

	end->conn = MUST(ferry_create_fixed(rig.client, from, &small, &owner, NULL));
	return end->conn;
}

static void point_at(struct ferry_conn *conn, struct ferry_conn *other)
{
	struct ferry_connect peer = { .flags = FERRY_SET_PEER_MAC };
	struct ferry_endpoint theirs;

	CHECK_EQ(ferry_get_endpoint(other, &theirs), 0);
	memcpy(peer.peer_gid, theirs.source.gid, sizeof(peer.peer_gid));
	memcpy(peer.peer_mac, theirs.source.mac, sizeof(peer.peer_mac));
	peer.peer_qpn = theirs.qpn;
	peer.recv_psn = theirs.send_psn;
	CHECK_EQ(ferry_connect(conn, &peer, NULL), 0);
}

void test_fixed(void)
{
	static struct ferry_endpoint before, after;
	static struct ferry_ends ends;
	struct ferry_source_attr from = source();
	struct ferry_conn *near, *far;
	struct ferry_refusal why;

	if (rig.iwarp) {
		near = ferry_create_fixed(rig.client, &from, NULL, NULL, NULL);
		CHECK_EQ(PTR_ERR(near), -EPROTONOSUPPORT);
		return;
	}
	near = new_fixed(&rig.near, &from);
	CHECK_EQ(ferry_get_endpoint(near, &before), 0);
	from.use_gid_index = true;
	from.gid_index = before.source.index;
	CHECK_EQ(PTR_ERR(ferry_create_fixed(rig.client, &from, NULL, NULL, NULL)), -EINVAL);
	from.ip = NULL;
	far = new_fixed(&rig.far, &from);
	from.device = "none";
	CHECK_EQ(PTR_ERR(ferry_create_fixed(rig.client, &from, NULL, NULL, &why)), -ENXIO);
	CHECK_EQ(why.field, FERRY_FIELD_DEVICE);

	CHECK_EQ(ferry_conn_state(near), FERRY_STATE_IDLE);
	CHECK_EQ(ferry_conn_ends(near, &ends), -EBADFD);
	CHECK_EQ(run(near, IO()), -ENOTCONN);
	CHECK_EQ(ferry_connect(near, &(struct ferry_connect){}, &why), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_PEER_GID);
	point_at(near, far);
	point_at(far, near);
	exchange(near, far, "there");
	exchange(far, near, "and back");
	CHECK_EQ(ferry_shutdown(near, FERRY_UNTIL_QUEUED), -ENOPROTOOPT);

	if (!(rig.port.features & FERRY_CAN_RESET)) {
		CHECK_EQ(ferry_reset(near), -EOPNOTSUPP);
		return;
	}
	CHECK_EQ(ferry_reset(far), 0);
	CHECK_EQ(ferry_post(near, arm(&rig.ops[0], IO(.body = text_buf(near, "lost")))), 0);
	CHECK_EQ(ferry_reset(near), 0);
	CHECK(finish(&rig.ops[0]) < 0);
	CHECK_EQ(ferry_get_endpoint(near, &after), 0);
	CHECK_EQ(after.qpn, before.qpn);
	point_at(near, far);
	point_at(far, near);
	exchange(near, far, "again");
}

void test_one_way(void)
{
	const struct ferry_source_attr from = source();
	struct ferry_owner owner = { .ops = &blocking_ops, .ctx = &rig.near };
	struct ferry_conn_attr attr = small;
	struct ferry_conn *conn;

	attr.unreliable = true;
	conn = ferry_create_fixed(rig.client, &from, &attr, &owner, NULL);
	if (!(rig.port.features & FERRY_CAN_UNRELIABLE)) {
		CHECK_EQ(PTR_ERR(conn), rig.iwarp ? -EPROTONOSUPPORT : -EOPNOTSUPP);
		return;
	}
	rig.near.conn = MUST(conn);
	attr.receive_only = true;
	owner.ctx = &rig.far;
	rig.far.conn = MUST(ferry_create_fixed(rig.client, &from, &attr, &owner, NULL));
	point_at(rig.near.conn, rig.far.conn);
	point_at(rig.far.conn, rig.near.conn);
	exchange(rig.near.conn, rig.far.conn, "frame");
	CHECK_EQ(run(rig.near.conn, IO(.op = FERRY_IO_READ)), -EOPNOTSUPP);
	CHECK_EQ(run(rig.far.conn, IO()), -EOPNOTSUPP);
}

static struct {
	enum ferry_step fail_at;
	struct ferry_connect host;
	/* A letter for each call, in order. */
	char calls[16];
} card;

static void note(char call)
{
	size_t len = strlen(card.calls);

	might_sleep();
	EXPECT_EQ(atomic_read(&rig.near.releases), 0);
	if (EXPECT(len + 1 < sizeof(card.calls)))
		card.calls[len] = call;
}

static bool calls_were(const char *calls)
{
	bool same = !strcmp(card.calls, calls);

	if (!same)
		pr_err("the calls were \"%s\"\n", card.calls);
	memset(card.calls, 0, sizeof(card.calls));
	return same;
}

static int card_create(const struct ferry_remote_qp *qp, struct ferry_remote_addr *addr, void *ctx)
{
	struct ferry_endpoint ours;

	note('c');
	EXPECT(ctx == &rig.near && qp->shell && qp->vlan == FERRY_NO_VLAN && qp->pkey == 0xffff);
	EXPECT(qp->mtu == 512 && qp->retry_count == 5 && qp->remote_send_psn == 77);
	if (card.fail_at == FERRY_STEP_CREATE)
		return -ENOSPC;
	card.host = (struct ferry_connect){
		.flags = FERRY_SET_PEER_MAC | FERRY_SET_SEND_PSN | FERRY_SET_PATH_MTU,
		.peer_qpn = qp->host_qpn,
		.recv_psn = qp->host_send_psn,
		.send_psn = qp->remote_send_psn,
		.path_mtu = qp->mtu,
	};
	memcpy(card.host.peer_gid, qp->host_gid, sizeof(qp->host_gid));
	memcpy(card.host.peer_mac, qp->host_mac, sizeof(qp->host_mac));

	EXPECT_EQ(ferry_get_endpoint(rig.far.conn, &ours), 0);
	addr->qpn = card.fail_at == FERRY_STEP_ADDRESS ? 1 << 24 : ours.qpn;
	memcpy(addr->gid, ours.source.gid, sizeof(addr->gid));
	memcpy(addr->mac, ours.source.mac, sizeof(addr->mac));
	return 0;
}

static int card_activate(void *ctx)
{
	note('a');
	if (card.fail_at == FERRY_STEP_ACTIVATE)
		return -ETIMEDOUT;
	/* The last step cannot connect what has been closed. */
	if (card.fail_at == FERRY_STEP_CONNECT)
		ferry_close(rig.near.conn);
	return ferry_connect(rig.far.conn, &card.host, NULL);
}

static void card_deactivate(void *ctx)
{
	note('d');
	ferry_reset(rig.far.conn);
}

static void card_destroy(void *ctx)
{
	note('x');
}

static const struct ferry_remote_ops card_ops = {
	.create = card_create,
	.activate = card_activate,
	.deactivate = card_deactivate,
	.destroy = card_destroy,
};

static struct ferry_conn *program(enum ferry_step fail_at, struct ferry_refusal *why)
{
	const struct ferry_owner owner = { .ops = &blocking_ops, .ctx = &rig.near };
	const struct ferry_program endpoint = {
		.source = source(),
		.ops = &card_ops,
		.path = {
			.flags = FERRY_SET_PATH_MTU | FERRY_SET_RETRY_COUNT,
			.path_mtu = 512,
			.retry_count = fail_at == FERRY_STEP_HOST ? 8 : 5,
			.recv_psn = 77,
		},
		.shell = true,
	};

	card.fail_at = fail_at;
	return ferry_create_programmed(rig.client, &endpoint, &small, &owner, why);
}

void test_programmed(void)
{
	static const struct {
		enum ferry_step step;
		int err;
		const char *calls;
	} failures[] = {
		{ FERRY_STEP_HOST, -ERANGE, "" },
		{ FERRY_STEP_CREATE, -ENOSPC, "c" },
		{ FERRY_STEP_ADDRESS, -ERANGE, "cx" },
		{ FERRY_STEP_ACTIVATE, -ETIMEDOUT, "cax" },
	};
	const struct ferry_source_attr from = source();
	struct ferry_conn *near, *far;
	struct ferry_refusal why;
	int i;

	memset(&card, 0, sizeof(card));
	CHECK_EQ(PTR_ERR(ferry_create_programmed(rig.client, NULL, NULL, NULL, NULL)), -EINVAL);
	if (rig.iwarp) {
		CHECK_EQ(PTR_ERR(program(FERRY_STEP_NONE, NULL)), -EPROTONOSUPPORT);
		return;
	}
	far = new_fixed(&rig.far, &from);
	for (i = 0; i < ARRAY_SIZE(failures); i++) {
		CHECK_EQ(PTR_ERR(program(failures[i].step, &why)), failures[i].err);
		CHECK_EQ(why.step, failures[i].step);
		CHECK(calls_were(failures[i].calls));
	}

	near = MUST(program(FERRY_STEP_NONE, NULL));
	rig.near.conn = near;
	CHECK(calls_were("ca"));
	exchange(near, far, "request");
	exchange(far, near, "answer");

	if (!(rig.port.features & FERRY_CAN_RESET)) {
		CHECK_EQ(ferry_reconnect(near, NULL), -EOPNOTSUPP);
		ferry_close_wait(near);
		CHECK(calls_were("dx"));
		return;
	}
	card.fail_at = FERRY_STEP_ACTIVATE;
	CHECK_EQ(ferry_reconnect(near, &why), -ETIMEDOUT);
	CHECK(why.step == FERRY_STEP_ACTIVATE && calls_were("dxcax"));
	card.fail_at = FERRY_STEP_NONE;
	CHECK_EQ(ferry_reconnect(near, NULL), 0);
	CHECK(calls_were("ca"));
	exchange(near, far, "after the reboot");

	card.fail_at = FERRY_STEP_CONNECT;
	CHECK_EQ(ferry_reconnect(near, &why), -ECANCELED);
	CHECK_EQ(why.step, FERRY_STEP_CONNECT);
	ferry_close_wait(near);
	CHECK(calls_were("dxcadx"));
	CHECK_EQ(atomic_read(&rig.near.releases), 1);
}

#ifdef CONFIG_FAULT_INJECTION
/* Each allocation for a connection that can grant fails in turn. A grant itself makes none. */
void test_grant_shortage(void)
{
	const struct ferry_source_attr from = source();
	const struct ferry_conn_attr attr = {
		.max_message = 64, .send_depth = 1, .recv_depth = 1, .max_pages = 1, .max_grants = 2,
	};
	struct ferry_io *io = arm(&rig.ops[0], IO(.page = ZERO_PAGE(0), .len = 1));
	struct ferry_io_grant granted;
	struct ferry_conn *conn;
	unsigned int nth = 0, left;
	int err;

	do {
		current->fail_nth = ++nth;
		conn = ferry_create_fixed(rig.client, &from, &attr, NULL, NULL);
		left = current->fail_nth;
		current->fail_nth = 0;
		if (IS_ERR(conn)) {
			CHECK_EQ(PTR_ERR(conn), -ENOMEM);
		} else if (!left) {
			ferry_close_wait(conn);
			ferry_conn_put(conn);
		}
	} while (!left);
	CHECK(nth > 20);

	point_at(MUST(conn), new_fixed(&rig.far, &from));
	current->fail_nth = 1;
	err = ferry_grant(conn, io, FERRY_REMOTE_READ, &granted);
	if (!err)
		ferry_grant_end(conn, &granted);
	EXPECT_EQ(current->fail_nth, 1);
	current->fail_nth = 0;
	ferry_conn_put(conn);
	CHECK_EQ(err ?: finish(&rig.ops[0]), 0);
}
#endif

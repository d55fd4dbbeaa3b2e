// SPDX-License-Identifier: GPL-2.0
/* Requests and replies: many at once, refusals, deadlines and cancellation. */

#include <linux/mm.h>

#include "rig.h"

#define DEPTH 4

static const struct ferry_call_attr narrow = {
	.depth = DEPTH, .max_body = 16, .max_bulk = 64, .max_clients = 2,
};

/* The first byte of a request. */
enum { ECHO = 'e', FAIL = 'f', HOLD = 'h', OVERFLOW = 'o', WAIT = 'w' };

static struct {
	atomic_t begun, returned, rooms;
	unsigned long workers;
	bool released;
} seen;

static int answer(struct ferry_incoming *call)
{
	static const char filler[17];
	struct ferry_ends ends;

	switch (call->request_len ? *(const char *)call->request : ECHO) {
	case FAIL:
		ferry_incoming_ends(call, &ends);
		EXPECT(!memcmp(&ends.local, &rig.listening, sizeof(struct sockaddr_in)));
		EXPECT_EQ(ferry_incoming_fetch(call, &ends, 1), -EINVAL);
		EXPECT_EQ(ferry_incoming_transfer(call, FERRY_TO_SERVER, NULL), -EINVAL);
		EXPECT_EQ(ferry_incoming_reply(call, "unsent", 6), 0);
		return -EBUSY;
	case HOLD:
		while (!READ_ONCE(seen.released) && !ferry_incoming_sleep(call, 0))
			msleep(20);
		break;
	case OVERFLOW:
		return ferry_incoming_reply(call, filler, sizeof(filler));
	case WAIT:
		EXPECT_EQ(ferry_incoming_sleep(call, 2 * PATIENCE_MS), -ECANCELED);
		EXPECT_EQ(ferry_incoming_sleep(call, 0), -ECANCELED);
		/* Whoever waits for the service must wait for all of it. */
		msleep(50);
		return -ECANCELED;
	}
	return ferry_incoming_reply(call, call->request, call->request_len);
}

static int service(struct ferry_incoming *call, void *ctx)
{
	int err;

	EXPECT(ctx == &rig && call->worker < DEPTH && call->direction == FERRY_NO_PAGES);
	EXPECT(!test_and_set_bit(call->worker, &seen.workers));
	atomic_inc(&seen.begun);
	err = answer(call);
	clear_bit(call->worker, &seen.workers);
	atomic_inc(&seen.returned);
	return err;
}

static void count_room(void *ctx)
{
	atomic_inc(ctx);
}

static void open_calls(void)
{
	const struct ferry_caller_owner owner = { .has_room = count_room, .ctx = &seen.rooms };

	memset(&seen, 0, sizeof(seen));
	serve_with(service, &narrow);
	connect_caller(&narrow, &owner);
}

#define TEXT(text, ...) CALL(.request = text, .request_len = strlen(text), __VA_ARGS__)

static void expect_echo(const char *text)
{
	struct ferry_call *call = TEXT(text);
	char reply[17] = {};

	CHECK_EQ(ferry_call_run(rig.caller, call, reply, 16), strlen(text));
	CHECK(!strcmp(reply, text) && call->ran == FERRY_RAN_YES);
}

void test_calls_in_flight(void)
{
	static const char * const texts[DEPTH] = { "h", "ha", "hbb", "hccc" };
	struct ferry_status status;

	open_calls();
	for (int i = 0; i < DEPTH; i++)
		CHECK_EQ(start_call(&rig.calls[i], TEXT(texts[i], .more = true)), 0);
	ferry_call_post_queued(rig.caller);
	WAIT_UNTIL(atomic_read(&seen.begun) == DEPTH);
	CHECK_EQ(start_call(&rig.calls[DEPTH], TEXT("e")), -EAGAIN);
	CHECK_EQ(ferry_call_run(rig.caller, TEXT("e", .timeout_ms = 20), NULL, 0), -ETIME);
	CHECK_EQ(atomic_read(&seen.rooms), 0);

	WRITE_ONCE(seen.released, true);
	for (int i = 0; i < DEPTH; i++) {
		CHECK_EQ(finish_call(&rig.calls[i]), 0);
		CHECK(!strcmp(rig.calls[i].reply, texts[i]));
	}
	WAIT_UNTIL(atomic_read(&seen.rooms) == 1);
	expect_echo("");
	expect_echo("exactly 16 bytes");
	CHECK_EQ(atomic_read(&seen.begun), DEPTH + 2);
	CHECK_EQ(atomic_read(&rig.calls[DEPTH].ended), 0);
	ferry_caller_status(rig.caller, &status);
	CHECK(status.state == FERRY_STATE_CONNECTED && status.paths_up == 1);
	CHECK_EQ(status.received_messages, DEPTH + 2);
}

/* Both forms refuse it, and say that nothing ran. */
static int refusal_of(struct ferry_call *call)
{
	int err;

	call->ran = FERRY_RAN_YES;
	err = start_call(&rig.calls[0], call);
	EXPECT_EQ(ferry_call_run(rig.caller, call, NULL, 0), err);
	EXPECT(call->ran == FERRY_RAN_NO && rig.calls[0].call.ran == FERRY_RAN_NO);
	EXPECT(!call->pages_kept);
	return err;
}

void test_calls_refused(void)
{
	const struct ferry_pages pages = { .page = ZERO_PAGE(0), .len = 65 };
	struct ferry_call *fails = TEXT("f"), *echoes = TEXT("echo");
	char both[] = "echo";

	open_calls();
	CHECK_EQ(refusal_of(TEXT("exceeds 16 bytes!")), -EMSGSIZE);
	CHECK_EQ(refusal_of(CALL(.request_len = 1)), -EINVAL);
	CHECK_EQ(refusal_of(CALL(.direction = FERRY_TO_SERVER, .pages = pages)), -EMSGSIZE);
	CHECK_EQ(refusal_of(CALL(.direction = FERRY_TO_SERVER)), -EINVAL);
	CHECK_EQ(refusal_of(CALL(.direction = FERRY_TO_SERVER, .pages.page = pages.page)), -EINVAL);
	CHECK_EQ(refusal_of(CALL(.direction = 3, .pages = pages)), -EINVAL);
	CHECK_EQ(refusal_of(CALL(.pages = pages)), -EINVAL);
	CHECK_EQ(ferry_call_start(rig.caller, echoes, NULL), -EINVAL);
	CHECK_EQ(ferry_call_run(rig.caller, echoes, NULL, 4), -EINVAL);
	CHECK_EQ(ferry_call_run(rig.caller, TEXT(both), both + 3, 2), -EINVAL);
	CHECK_EQ(atomic_read(&seen.begun), 0);

	CHECK_EQ(ferry_call_run(rig.caller, echoes, both, 3), -EMSGSIZE);
	CHECK_EQ(echoes->ran, FERRY_RAN_YES);
	CHECK_EQ(ferry_call_run(rig.caller, TEXT("o"), NULL, 0), -EMSGSIZE);
	CHECK_EQ(ferry_call_run(rig.caller, fails, NULL, 0), -EBUSY);
	CHECK(fails->ran == FERRY_RAN_YES && !fails->pages_kept);
	CHECK_EQ(atomic_read(&rig.calls[0].ended), 0);
	expect_echo("echo");
}

static long connecting(const struct ferry_dial_attr *dial, const struct ferry_call_attr *attr,
		       struct ferry_refusal *why)
{
	return PTR_ERR(ferry_caller_connect(rig.client, dial, attr, NULL, why));
}

void test_calls_bad_setup(void)
{
	const struct ferry_call_attr deep = { .depth = 1025 }, wide = { .window = 1 << 30 };
	const struct ferry_call_attr raw = { .path = &(struct ferry_conn_attr){ .raw = true } };
	struct ferry_listen_attr listen = { .local = (struct sockaddr *)&rig.address };
	struct ferry_dial_attr dial = { .peer = (struct sockaddr *)&rig.listening };
	const struct sockaddr no_ip = { .sa_family = AF_UNIX };
	struct ferry_caller *second;
	struct ferry_refusal why;

	CHECK_EQ(PTR_ERR(ferry_serve(rig.client, NULL, NULL, service, &why)), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_LOCAL_ADDRESS);
	CHECK_EQ(PTR_ERR(ferry_serve(rig.client, &listen, NULL, NULL, NULL)), -EINVAL);
	CHECK_EQ(PTR_ERR(ferry_serve(rig.client, &listen, &deep, service, &why)), -ERANGE);
	CHECK(why.field == FERRY_FIELD_SEND_DEPTH && why.limit == 1024);
	listen.request = accept_request;
	CHECK_EQ(PTR_ERR(ferry_serve(rig.client, &listen, NULL, service, NULL)), -EINVAL);

	listen_with(accept_request, &small);
	rig.accepting = &rig.far;
	rig.acceptor = (struct ferry_owner){ .ops = &blocking_ops, .ctx = &rig.far };
	CHECK_EQ(connecting(&dial, NULL, NULL), -EPROTONOSUPPORT);
	CHECK_EQ(connecting(NULL, NULL, &why), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_PEER_ADDRESS);
	CHECK_EQ(connecting(&dial, &wide, &why), -ERANGE);
	CHECK_EQ(why.field, FERRY_FIELD_WINDOW);
	CHECK_EQ(connecting(&dial, &raw, NULL), -EINVAL);
	dial.private_data = "x";
	dial.private_len = 1;
	CHECK_EQ(connecting(&dial, NULL, &why), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_PRIVATE_DATA);

	open_calls();
	CHECK_EQ(ferry_server_add_address(rig.server, &no_ip, &why), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_LOCAL_ADDRESS);
	CHECK_EQ(ferry_caller_add_path(rig.caller, NULL, NULL, &why), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_PEER_ADDRESS);
	CHECK_EQ(ferry_caller_add_path(rig.caller, dial.peer, &no_ip, &why), -EINVAL);
	CHECK_EQ(why.field, FERRY_FIELD_LOCAL_ADDRESS);
	dial.private_len = 0;
	second = MUST(ferry_caller_connect(rig.client, &dial, &narrow, NULL, NULL));
	EXPECT_EQ(connecting(&dial, &narrow, NULL), -EPERM);
	ferry_caller_free(second);
	ferry_caller_free(NULL);
	ferry_server_free(NULL);
	expect_echo("echo");
}

static void start_waiting(int count)
{
	int begun = atomic_read(&seen.begun);

	for (int i = 0; i < count; i++)
		CHECK_EQ(start_call(&rig.calls[i], TEXT("w")), 0);
	WAIT_UNTIL(atomic_read(&seen.begun) == begun + count);
}

void test_calls_given_up(void)
{
	struct ferry_call *late = TEXT("w", .timeout_ms = 100);
	struct test_call *first = &rig.calls[0], *second = &rig.calls[1];

	open_calls();
	start_waiting(2);
	ferry_call_cancel(rig.caller, 0);
	scoped_guard(irqsave)
		ferry_call_cancel(rig.caller, second->id);
	CHECK_EQ(finish_call(second), -ECANCELED);
	CHECK_EQ(second->call.ran, FERRY_RAN_MAYBE);
	WAIT_UNTIL(atomic_read(&seen.returned) == 1);

	/* The stale number must not reach the call that has its slot now. */
	CHECK_EQ(start_call(&rig.calls[2], late), 0);
	ferry_call_cancel(rig.caller, second->id);
	CHECK_EQ(finish_call(&rig.calls[2]), -ETIME);
	CHECK_EQ(ferry_call_run(rig.caller, late, NULL, 0), -ETIME);
	CHECK_EQ(late->ran, FERRY_RAN_MAYBE);
	expect_echo("echo");
	CHECK_EQ(atomic_read(&first->ended), 0);

	scoped_guard(irqsave)
		ferry_caller_close(rig.caller);
	CHECK_EQ(finish_call(first), -ECANCELED);
	CHECK_EQ(refusal_of(TEXT("e")), -ECANCELED);
	WAIT_UNTIL(atomic_read(&seen.returned) == atomic_read(&seen.begun));
}

/* Uses the handle that is being freed. */
static void try_again(struct ferry_call *call, int err, const void *reply, size_t len)
{
	EXPECT_EQ(ferry_call_start(rig.caller, call, NULL), -ECANCELED);
	call_done(call, err, reply, len);
}

void test_calls_freed(void)
{
	open_calls();
	for (int i = 0; i < DEPTH; i++)
		CHECK_EQ(start_call(&rig.calls[i], TEXT("w", .done = try_again)), 0);
	WAIT_UNTIL(atomic_read(&seen.begun) == DEPTH);
	ferry_caller_free(rig.caller);
	rig.caller = NULL;
	for (int i = 0; i < DEPTH; i++)
		CHECK(atomic_read(&rig.calls[i].ended) && rig.calls[i].err == -ECANCELED);
	WAIT_UNTIL(atomic_read(&seen.returned) == DEPTH);

	connect_caller(&narrow, NULL);
	start_waiting(DEPTH);
	ferry_server_free(rig.server);
	rig.server = NULL;
	CHECK_EQ(atomic_read(&seen.returned), 2 * DEPTH);
	for (int i = 0; i < DEPTH; i++)
		CHECK_EQ(finish_call(&rig.calls[i]), -ECANCELED);
}

void test_calls_unregistered(void)
{
	open_calls();
	start_waiting(DEPTH);
	unregister();
	CHECK_EQ(atomic_read(&seen.returned), DEPTH);
	for (int i = 0; i < DEPTH; i++)
		CHECK_EQ(atomic_read(&rig.calls[i].ended), 1);
	CHECK(refusal_of(TEXT("e")) < 0);
}

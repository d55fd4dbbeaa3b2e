// SPDX-License-Identifier: GPL-2.0
/*
 * Tests the C API on one device, as the module loads. Loading fails if a case
 * does. It is not KUnit, which the stock kernel lacks.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/inet.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <net/net_namespace.h>

#include "rig.h"

static char *device = "";
module_param(device, charp, 0444);
MODULE_PARM_DESC(device, "Name of the device");

static char *address = "";
module_param(address, charp, 0444);
MODULE_PARM_DESC(address, "Its IPv4 address");

static char *only;
module_param(only, charp, 0444);
MODULE_PARM_DESC(only, "What the names of the cases to run start with. Default: the usual ones");

unsigned int rounds;
module_param(rounds, uint, 0444);
MODULE_PARM_DESC(rounds, "Output: operations that the removal case has completed");

bool flooding;
module_param(flooding, bool, 0444);
MODULE_PARM_DESC(flooding, "Output: the case is ready for the device to go");

char *other_address = "";
module_param(other_address, charp, 0444);
MODULE_PARM_DESC(other_address, "For such a case, the IPv4 address of a device that stays");

struct rig rig;
static bool failed;
static DECLARE_COMPLETION(case_ended);

static struct {
	struct ferry_buf *bufs[32];
	struct ferry_mem *mems[4];
	struct ferry_mr *mrs[8];
	unsigned int nr_bufs, nr_mems, nr_mrs;
} made;

const struct ferry_conn_attr small = {
	.max_message = 2048, .send_depth = 4, .recv_depth = 4, .backlog = 8,
};

bool expect(const char *file, int line, const char *what, s64 got, s64 want)
{
	if (got != want) {
		pr_err("%s:%d: %s is %lld, not %lld\n", kbasename(file), line, what, got, want);
		WRITE_ONCE(failed, true);
	}
	return got == want;
}

void check(const char *file, int line, const char *what, s64 got, s64 want)
{
	if (!expect(file, line, what, got, want))
		kthread_complete_and_exit(&case_ended, 0);
}

void *must(const char *file, int line, const char *what, void *pointer)
{
	check(file, line, what, pointer ? PTR_ERR_OR_ZERO(pointer) : -ENODATA, 0);
	return pointer;
}

static int keep(struct ferry_conn *conn, struct ferry_msg *msg, void *ctx)
{
	struct end *end = ctx;

	guard(spinlock_irqsave)(&rig.lock);
	list_add_tail(&msg->list, &end->kept);
	return FERRY_MSG_KEEP;
}

static void note_change(struct ferry_conn *conn, void *ctx)
{
	struct end *end = ctx;

	EXPECT_EQ(atomic_read(&end->releases), 0);
	atomic_inc(&end->changes);
}

static void note_room(struct ferry_conn *conn, void *ctx)
{
	struct end *end = ctx;

	atomic_inc(&end->rooms);
}

void note_release(void *ctx)
{
	struct end *end = ctx;

	/* It may sleep, and whoever waits for it must wait for all of it. */
	msleep(20);
	EXPECT_EQ(atomic_inc_return(&end->releases), 1);
}

const struct ferry_conn_ops blocking_ops = {
	.state_changed = note_change,
	.has_room = note_room,
	.release = note_release,
};

const struct ferry_conn_ops keeping_ops = {
	.received = keep,
	.release = note_release,
};

void accept_request(struct ferry_request *req, void *ctx)
{
	struct ferry_conn *conn = ferry_accept(req, NULL, &rig.acceptor, NULL);

	if (EXPECT_EQ(PTR_ERR_OR_ZERO(conn), 0))
		WRITE_ONCE(rig.accepting->conn, conn);
}

void listen_with(void (*request)(struct ferry_request *req, void *ctx),
		 const struct ferry_conn_attr *attr)
{
	const struct ferry_listen_attr listen = {
		.local = (struct sockaddr *)&rig.address, .request = request, .ctx = &rig,
	};

	rig.listener = MUST(ferry_listen(rig.client, &listen, attr, NULL));
	ferry_listener_address(rig.listener, &rig.listening);
}

void join(struct end *near, struct end *far, const struct ferry_conn_attr *attr,
	  const struct ferry_conn_ops *far_ops, struct ferry_domain *far_domain)
{
	const struct ferry_dial_attr dial = { .peer = (struct sockaddr *)&rig.listening };
	const struct ferry_owner owner = { .ops = &blocking_ops, .ctx = near };

	rig.accepting = far;
	rig.acceptor = (struct ferry_owner){ .ops = far_ops, .ctx = far, .domain = far_domain };
	near->conn = MUST(ferry_dial(rig.client, &dial, attr, &owner, NULL));
	CHECK_EQ(ferry_wait_connected(near->conn), 0);
	WAIT_UNTIL(READ_ONCE(far->conn));
	CHECK_EQ(ferry_wait_connected(far->conn), 0);
}

void make_pair(const struct ferry_conn_attr *attr, const struct ferry_conn_ops *far_ops)
{
	listen_with(accept_request, attr);
	join(&rig.near, &rig.far, attr, far_ops, NULL);
}

void unregister(void)
{
	ferry_client_unregister(rig.client);
	rig.client = NULL;
}

struct ferry_buf *new_buf(struct ferry_conn *conn, size_t size)
{
	struct ferry_buf *buf;

	CHECK(made.nr_bufs < ARRAY_SIZE(made.bufs));
	buf = MUST(ferry_buf_alloc(conn, size));
	made.bufs[made.nr_bufs++] = buf;
	return buf;
}

struct ferry_buf *text_buf(struct ferry_conn *conn, const char *text)
{
	struct ferry_buf *buf = new_buf(conn, 64);

	CHECK_EQ(ferry_buf_append(buf, text, strlen(text)), 0);
	return buf;
}

struct ferry_mem *new_mem(size_t size)
{
	struct ferry_mem *mem;

	CHECK(made.nr_mems < ARRAY_SIZE(made.mems));
	mem = MUST(ferry_mem_alloc(rig.dev, size));
	made.mems[made.nr_mems++] = mem;
	return mem;
}

struct ferry_mr *new_mr(struct ferry_conn *conn, struct ferry_mem *mem, size_t len, u32 flags)
{
	const struct ferry_mr_attr attr = { .mem = mem, .len = len, .flags = flags };
	struct ferry_mr *mr;

	CHECK(made.nr_mrs < ARRAY_SIZE(made.mrs));
	mr = MUST(ferry_conn_register(conn, &attr, NULL));
	made.mrs[made.nr_mrs++] = mr;
	return mr;
}

struct ferry_remote remote_of(struct ferry_mr *mr, size_t offset)
{
	struct ferry_remote remote;

	ferry_mr_remote(mr, &remote);
	remote.addr += offset;
	return remote;
}

void op_done(struct ferry_conn *conn, struct ferry_io *io, int err)
{
	struct op *op = container_of(io, struct op, io);

	op->err = err;
	EXPECT_EQ(atomic_inc_return(&op->ended), 1);
}

struct ferry_io *arm(struct op *op, const struct ferry_io *io)
{
	*op = (struct op){ .io = *io };
	op->io.done = io->done ?: op_done;
	return &op->io;
}

int finish(struct op *op)
{
	WAIT_UNTIL(atomic_read_acquire(&op->ended));
	return op->err;
}

int run(struct ferry_conn *conn, struct ferry_io *io)
{
	return ferry_run(conn, io, PATIENCE_MS);
}

struct ferry_msg *next_msg(struct ferry_conn *conn, const char *text)
{
	struct ferry_msg *msg = MUST(ferry_recv(conn, PATIENCE_MS));
	char got[64] = {};

	CHECK_EQ(msg->len, strlen(text));
	CHECK_EQ(ferry_msg_read(msg, 0, got, msg->len), 0);
	CHECK(!strcmp(got, text));
	return msg;
}

void exchange(struct ferry_conn *from, struct ferry_conn *to, const char *text)
{
	CHECK_EQ(run(from, IO(.body = text_buf(from, text))), 0);
	CHECK(!ferry_msg_finish(next_msg(to, text)));
}

void serve_with(int (*service)(struct ferry_incoming *call, void *ctx),
		const struct ferry_call_attr *attr)
{
	const struct ferry_listen_attr listen = {
		.local = (struct sockaddr *)&rig.address, .ctx = &rig,
	};

	rig.server = MUST(ferry_serve(rig.client, &listen, attr, service, NULL));
	ferry_server_address(rig.server, &rig.listening);
}

void connect_caller(const struct ferry_call_attr *attr, const struct ferry_caller_owner *owner)
{
	const struct ferry_dial_attr dial = { .peer = (struct sockaddr *)&rig.listening };

	rig.caller = MUST(ferry_caller_connect(rig.client, &dial, attr, owner, NULL));
}

void call_done(struct ferry_call *call, int err, const void *reply, size_t len)
{
	struct test_call *test = container_of(call, struct test_call, call);

	test->err = err;
	if (EXPECT(len < (err ? 1 : sizeof(test->reply))))
		memcpy(test->reply, reply, len);
	EXPECT_EQ(atomic_inc_return(&test->ended), 1);
}

int start_call(struct test_call *test, const struct ferry_call *call)
{
	*test = (struct test_call){ .call = *call };
	test->call.done = call->done ?: call_done;
	guard(irqsave)();
	return ferry_call_start(rig.caller, &test->call, &test->id);
}

int finish_call(struct test_call *test)
{
	WAIT_UNTIL(atomic_read_acquire(&test->ended));
	return test->err;
}

static void device_added(struct ferry_client *client, struct ferry_device *dev, void *ctx)
{
	char name[FERRY_NAME_SIZE];

	EXPECT(ctx == &rig);
	if (!ferry_device_name(dev, name) && !strcmp(name, device)) {
		rig.dev = ferry_device_get(dev);
		atomic_inc(&rig.added);
	}
}

static void device_removed(struct ferry_client *client, struct ferry_device *dev, void *ctx)
{
	EXPECT(client == rig.client);
	if (dev == rig.dev)
		atomic_inc(&rig.removed);
}

static void set_up(void)
{
	const struct ferry_client_ops ops = {
		.device_added = device_added, .device_removed = device_removed,
	};
	static struct ferry_port ports[16];
	int i, count = ferry_list_ports(NULL, ports, ARRAY_SIZE(ports));

	for (i = 0; i < min_t(int, count, ARRAY_SIZE(ports)); i++)
		if (!strcmp(ports[i].device, device))
			rig.port = ports[i];
	CHECK(rig.port.flags & FERRY_PORT_ACTIVE);
	rig.iwarp = rig.port.transport == FERRY_TRANSPORT_IWARP;
	rig.name = device;
	CHECK_EQ(inet_pton_with_scope(&init_net, AF_INET, address, "0", &rig.address), 0);
	rig.client = MUST(ferry_client_register(&ops, &rig));
	CHECK_EQ(atomic_read(&rig.added), 1);
}

static void tear_down(struct end **ends, unsigned int count)
{
	struct ferry_msg *msg, *next;

	unregister();
	ferry_listener_free(rig.listener);
	ferry_caller_free(rig.caller);
	ferry_server_free(rig.server);
	EXPECT_EQ(atomic_read(&rig.removed), atomic_read(&rig.added));
	while (count--) {
		EXPECT(!ends[count]->conn || atomic_read(&ends[count]->releases));
		list_for_each_entry_safe(msg, next, &ends[count]->kept, list)
			while (msg)
				msg = ferry_msg_finish(msg);
		ferry_conn_put(ends[count]->conn);
	}
	while (made.nr_bufs)
		EXPECT_EQ(ferry_buf_free(made.bufs[--made.nr_bufs]), 0);
	while (made.nr_mems)
		ferry_mem_put(made.mems[--made.nr_mems]);
	while (made.nr_mrs)
		ferry_mr_free(made.mrs[--made.nr_mrs]);
	ferry_device_put(rig.dev);
}

static const struct test_case {
	const char *name;
	void (*run)(void);
	bool on_request;
} cases[] = {
	{ "example", test_example },
	{ "devices", test_devices },
	{ "wires", test_wires },
	{ "handshake", test_handshake },
	{ "refusals", test_refusals },
	{ "lifetimes", test_lifetimes },
	{ "buffers", test_buffers },
	{ "kept_messages", test_kept_messages },
	{ "any_context", test_any_context },
	{ "ending", test_ending },
	{ "one_sided", test_one_sided },
	{ "keys", test_keys },
	{ "shared_domain", test_shared_domain },
	{ "pages", test_pages },
	{ "scatterlists", test_scatterlists },
	{ "full_backlog", test_full_backlog },
	{ "polling", test_polling },
	{ "fixed", test_fixed },
	{ "one_way", test_one_way },
	{ "programmed", test_programmed },
	{ "large_region", test_large_region, true },
	{ "traffic_class", test_traffic_class, true },
	{ "removal", test_removal, true },
	{ "io_grants", test_grants, true },
	{ "io_raw_grants", test_raw_grants, true },
	{ "io_page_sends", test_page_sends, true },
	{ "io_raw_page_sends", test_raw_page_sends, true },
	{ "flood_revoked", test_grant_revoked, true },
	{ "flood_closed", test_grant_closed, true },
	{ "flood_unregistered", test_grant_unregistered, true },
	{ "grant_removal", test_grant_removal, true },
	{ "calls_example", test_calls_example, true },
	{ "calls_in_flight", test_calls_in_flight, true },
	{ "calls_refused", test_calls_refused, true },
	{ "calls_bad_setup", test_calls_bad_setup, true },
	{ "calls_given_up", test_calls_given_up, true },
	{ "calls_freed", test_calls_freed, true },
	{ "calls_unregistered", test_calls_unregistered, true },
	{ "calls_bulk", test_calls_bulk, true },
	{ "call_failover", test_call_failover, true },
	{ "call_outage", test_call_outage, true },
	{ "rust_service", test_rust_service, true },
	{ "leave_calls", test_leave_calls, true },
#ifdef CONFIG_FAULT_INJECTION
	{ "grant_shortage", test_grant_shortage, true },
#endif
};

/* Each case has a thread, so that a failed check can end it from any depth. */
static int case_thread(void *data)
{
	const struct test_case *test = data;

	set_up();
	test->run();
	kthread_complete_and_exit(&case_ended, 0);
}

static bool passes(const struct test_case *test)
{
	struct end *ends[] = { &rig.near, &rig.far, &rig.near2, &rig.far2 };
	int i;

	failed = false;
	memset(&rig, 0, sizeof(rig));
	spin_lock_init(&rig.lock);
	for (i = 0; i < ARRAY_SIZE(ends); i++)
		INIT_LIST_HEAD(&ends[i]->kept);
	if (IS_ERR(kthread_run(case_thread, (void *)test, "ferry-capi")))
		return false;
	wait_for_completion(&case_ended);
	tear_down(ends, ARRAY_SIZE(ends));
	pr_info("%s %s on %s\n", failed ? "FAILED" : "passed", test->name, device);
	return !failed;
}

static int __init ferry_capi_test_init(void)
{
	int i, ran = 0, passed = 0;

	for (i = 0; i < ARRAY_SIZE(cases); i++) {
		if (only && !str_has_prefix(cases[i].name, only))
			continue;
		if (!only && cases[i].on_request)
			continue;
		ran++;
		passed += passes(&cases[i]);
	}
	return ran && passed == ran ? 0 : -EINVAL;
}
module_init(ferry_capi_test_init);

static void __exit ferry_capi_test_exit(void)
{
	end_left_calls();
}
module_exit(ferry_capi_test_exit);

MODULE_DESCRIPTION("Tests of Ferry's C API");
MODULE_LICENSE("GPL");

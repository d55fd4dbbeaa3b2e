/* SPDX-License-Identifier: GPL-2.0 */
/* What the cases share. The rig frees whatever its helpers make. */
#ifndef FERRY_CAPI_RIG_H
#define FERRY_CAPI_RIG_H

#include <linux/delay.h>
#include <linux/err.h>
#include <linux/in.h>
#include <linux/jiffies.h>
#include <linux/spinlock.h>
#include <rdma/ferry.h>

/* Only catches hangs. */
#define PATIENCE_MS 30000

/* A CHECK that fails ends the case. An EXPECT only fails it, so it works in any context. */
#define CHECK_EQ(got, want) check(__FILE__, __LINE__, #got, got, want)
#define CHECK(cond) check(__FILE__, __LINE__, #cond, !!(cond), true)
#define EXPECT_EQ(got, want) expect(__FILE__, __LINE__, #got, got, want)
#define EXPECT(cond) expect(__FILE__, __LINE__, #cond, !!(cond), true)
#define MUST(call) must(__FILE__, __LINE__, #call, call)
#define WAIT_UNTIL(cond)							\
	do {									\
		unsigned long __end = jiffies + msecs_to_jiffies(PATIENCE_MS);	\
										\
		while (!(cond) && time_before(jiffies, __end))			\
			usleep_range(1000, 2000);				\
		CHECK(cond);							\
	} while (0)

bool expect(const char *file, int line, const char *what, s64 got, s64 want);
void check(const char *file, int line, const char *what, s64 got, s64 want);
void *must(const char *file, int line, const char *what, void *pointer);

/* The context of one connection. */
struct end {
	struct ferry_conn *conn;
	atomic_t changes, rooms, releases;
	struct list_head kept;		/* under rig.lock */
};

/* An operation that counts its completions. */
struct op {
	struct ferry_io io;
	atomic_t ended;
	int err;
};

/* A call that counts its ends. */
struct test_call {
	struct ferry_call call;
	u64 id;
	atomic_t ended;
	int err;
	char reply[17];
};

struct rig {
	struct ferry_client *client;
	struct ferry_device *dev;
	struct ferry_listener *listener;
	const char *name;
	struct sockaddr_storage address, listening;
	struct ferry_port port;
	bool iwarp;
	atomic_t added, removed;
	spinlock_t lock;		/* for end.kept */
	struct end near, far, near2, far2;
	struct op ops[16];
	/* What the listener's next request gets. */
	struct end *accepting;
	struct ferry_owner acceptor;
	struct ferry_server *server;
	struct ferry_caller *caller;
	struct test_call calls[8];
};

extern struct rig rig;
extern unsigned int rounds;
extern bool flooding;
extern char *other_address;

/* Messages wait for ferry_recv(), or are kept in end.kept. */
extern const struct ferry_conn_ops blocking_ops, keeping_ops;
extern const struct ferry_conn_attr small;

void note_release(void *ctx);
void listen_with(void (*request)(struct ferry_request *req, void *ctx),
		 const struct ferry_conn_attr *attr);
void accept_request(struct ferry_request *req, void *ctx);
void join(struct end *near, struct end *far, const struct ferry_conn_attr *attr,
	  const struct ferry_conn_ops *far_ops, struct ferry_domain *far_domain);
void make_pair(const struct ferry_conn_attr *attr, const struct ferry_conn_ops *far_ops);
void unregister(void);

struct ferry_buf *new_buf(struct ferry_conn *conn, size_t size);
struct ferry_buf *text_buf(struct ferry_conn *conn, const char *text);
struct ferry_mem *new_mem(size_t size);
struct ferry_mr *new_mr(struct ferry_conn *conn, struct ferry_mem *mem, size_t len, u32 flags);
struct ferry_remote remote_of(struct ferry_mr *mr, size_t offset);

void op_done(struct ferry_conn *conn, struct ferry_io *io, int err);
struct ferry_io *arm(struct op *op, const struct ferry_io *io);
int finish(struct op *op);
int run(struct ferry_conn *conn, struct ferry_io *io);
struct ferry_msg *next_msg(struct ferry_conn *conn, const char *text);
void exchange(struct ferry_conn *from, struct ferry_conn *to, const char *text);

void serve_with(int (*service)(struct ferry_incoming *call, void *ctx),
		const struct ferry_call_attr *attr);
void connect_caller(const struct ferry_call_attr *attr, const struct ferry_caller_owner *owner);
void call_done(struct ferry_call *call, int err, const void *reply, size_t len);
int start_call(struct test_call *test, const struct ferry_call *call);
int finish_call(struct test_call *test);
void end_left_calls(void);

#define IO(...) (&(struct ferry_io){ __VA_ARGS__ })
#define CALL(...) (&(struct ferry_call){ __VA_ARGS__ })

void test_example(void);
void test_devices(void);
void test_wires(void);
void test_handshake(void);
void test_refusals(void);
void test_traffic_class(void);
void test_lifetimes(void);
void test_buffers(void);
void test_kept_messages(void);
void test_any_context(void);
void test_ending(void);
void test_one_sided(void);
void test_keys(void);
void test_large_region(void);
void test_shared_domain(void);
void test_pages(void);
void test_scatterlists(void);
void test_full_backlog(void);
void test_polling(void);
void test_removal(void);
void test_grants(void);
void test_raw_grants(void);
void test_page_sends(void);
void test_raw_page_sends(void);
void test_grant_revoked(void);
void test_grant_closed(void);
void test_grant_unregistered(void);
void test_grant_removal(void);
void test_grant_shortage(void);
void test_fixed(void);
void test_one_way(void);
void test_programmed(void);
void test_calls_example(void);
void test_calls_in_flight(void);
void test_calls_refused(void);
void test_calls_bad_setup(void);
void test_calls_given_up(void);
void test_calls_freed(void);
void test_calls_unregistered(void);
void test_calls_bulk(void);
void test_call_failover(void);
void test_call_outage(void);
void test_rust_service(void);
void test_leave_calls(void);

#endif

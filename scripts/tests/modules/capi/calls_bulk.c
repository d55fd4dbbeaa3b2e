// SPDX-License-Identifier: GPL-2.0
/* The pages of calls: copied, granted, and granted again after their path is lost. */

#include <linux/inet.h>
#include <linux/mm.h>
#include <linux/random.h>
#include <linux/scatterlist.h>
#include <net/net_namespace.h>

#include "rig.h"

#define SIZE SZ_64K
#define GUARD 0xa5

/* One for each direction, of which the first is the caller's memory and the second the service's. */
static struct lane {
	struct page *near, *far;
	struct scatterlist sgl[2];
	atomic_t runs;
} lanes[2];

/* While it is set, a service waits between its two steps. */
static bool pausing;
static atomic_t halfway;

static struct lane *lane_for(enum ferry_direction direction)
{
	return &lanes[direction == FERRY_FROM_SERVER];
}

/* Moves as many bytes as the request says: the first half by copying, and the rest in place. */
static int move(struct ferry_incoming *call, void *ctx)
{
	struct lane *lane = lane_for(call->direction);
	struct ferry_pages rest = { .page = lane->far };
	void *start = page_address(lane->far);
	u32 len;
	int err;

	atomic_inc(&lane->runs);
	memcpy(&len, call->request, sizeof(len));
	rest.offset = len / 2;
	rest.len = len - rest.offset;
	if (call->direction == FERRY_TO_SERVER)
		err = ferry_incoming_fetch(call, start, rest.offset);
	else
		err = ferry_incoming_deliver(call, start, rest.offset);
	atomic_inc(&halfway);
	while (!err && READ_ONCE(pausing))
		err = ferry_incoming_sleep(call, 10);
	return err ?: ferry_incoming_transfer(call, call->direction, &rest);
}

static void open_lanes(const struct ferry_call_attr *attr)
{
	pausing = false;
	atomic_set(&halfway, 0);
	for (int i = 0; i < ARRAY_SIZE(lanes); i++) {
		lanes[i].near = MUST(alloc_pages(GFP_KERNEL | __GFP_COMP, get_order(SIZE)));
		lanes[i].far = MUST(alloc_pages(GFP_KERNEL | __GFP_COMP, get_order(SIZE)));
	}
	serve_with(move, attr);
	connect_caller(attr, NULL);
}

/* A failed case leaks the pages, which the device may still have. */
static void close_lanes(void)
{
	unregister();
	for (int i = 0; i < ARRAY_SIZE(lanes); i++) {
		put_page(lanes[i].near);
		put_page(lanes[i].far);
	}
}

/* Offers `offered` bytes, and asks the service to move `len`. */
static void start_moving(enum ferry_direction direction, u32 offered, u32 len)
{
	struct lane *lane = lane_for(direction);
	bool inward = direction == FERRY_FROM_SERVER;
	struct ferry_pages pages = { .page = lane->near, .len = offered };

	atomic_set(&lane->runs, 0);
	get_random_bytes(page_address(inward ? lane->far : lane->near), SIZE);
	memset(page_address(inward ? lane->near : lane->far), GUARD, SIZE);
	if (offered == SIZE) {
		sg_init_table(lane->sgl, 2);
		sg_set_page(&lane->sgl[0], lane->near, SIZE / 2, 0);
		sg_set_page(&lane->sgl[1], lane->near + SIZE / 2 / PAGE_SIZE, SIZE / 2, 0);
		pages = (struct ferry_pages){ .sgl = lane->sgl, .nents = 2 };
	}
	CHECK_EQ(start_call(&rig.calls[direction],
			    CALL(.request = &len, .request_len = sizeof(len),
				 .direction = direction, .pages = pages)), 0);
}

static void expect_moved(enum ferry_direction direction, u32 len)
{
	struct test_call *ended = &rig.calls[direction];
	struct lane *lane = lane_for(direction);
	void *filled = page_address(direction == FERRY_FROM_SERVER ? lane->near : lane->far);

	CHECK_EQ(finish_call(ended), 0);
	CHECK(ended->call.ran == FERRY_RAN_YES && !ended->call.pages_kept);
	CHECK_EQ(ended->call.moved, len);
	CHECK_EQ(atomic_read(&lane->runs), 1);
	CHECK(!memcmp(page_address(lane->near), page_address(lane->far), len));
	CHECK(!memchr_inv(filled + len, GUARD, SIZE - len));
}

#define for_each_direction(way) \
	for (enum ferry_direction way = FERRY_TO_SERVER; way <= FERRY_FROM_SERVER; way++)

void test_calls_bulk(void)
{
	const struct ferry_call_attr attr = { .depth = 2, .max_inline = 1000 };
	static const u32 sizes[][2] = {
		{ 1, 1 }, { 1000, 1000 }, { 1000, 7 }, { 1001, 1001 }, { SIZE, SIZE }, { SIZE, 5001 },
	};

	open_lanes(&attr);
	for_each_direction(way) {
		for (int i = 0; i < ARRAY_SIZE(sizes); i++) {
			start_moving(way, sizes[i][0], sizes[i][1]);
			expect_moved(way, sizes[i][1]);
		}
		start_moving(way, 2000, 2001);
		CHECK_EQ(finish_call(&rig.calls[way]), -ERANGE);
	}

	/* A call that is cancelled gets its grant back. */
	WRITE_ONCE(pausing, true);
	atomic_set(&halfway, 0);
	start_moving(FERRY_FROM_SERVER, SIZE, SIZE);
	WAIT_UNTIL(atomic_read(&halfway));
	ferry_call_cancel(rig.caller, rig.calls[FERRY_FROM_SERVER].id);
	CHECK_EQ(finish_call(&rig.calls[FERRY_FROM_SERVER]), -ECANCELED);
	CHECK(!rig.calls[FERRY_FROM_SERVER].call.pages_kept);
	close_lanes();
}

static struct ferry_status status_now(void)
{
	struct ferry_status status;

	ferry_caller_status(rig.caller, &status);
	return status;
}

/* Both services are halfway through grants of the only path when this returns. */
static void get_halfway(const struct ferry_call_attr *attr)
{
	open_lanes(attr);
	WRITE_ONCE(pausing, true);
	for_each_direction(way)
		start_moving(way, SIZE, SIZE);
	WAIT_UNTIL(atomic_read(&halfway) == 2);
}

/* The device is deleted once `flooding` is set. */
void test_call_failover(void)
{
	const struct ferry_call_attr attr = { .depth = 2 };
	struct sockaddr_storage other;

	get_halfway(&attr);
	CHECK_EQ(inet_pton_with_scope(&init_net, AF_INET, other_address, "0", &other), 0);
	CHECK_EQ(ferry_server_add_address(rig.server, (struct sockaddr *)&other, NULL), 0);
	CHECK_EQ(ferry_caller_add_path(rig.caller, (struct sockaddr *)&other, NULL, NULL), 0);
	WAIT_UNTIL(status_now().paths_up == 2);
	WRITE_ONCE(flooding, true);
	WAIT_UNTIL(atomic_read(&rig.removed) && status_now().paths_lost);
	WRITE_ONCE(pausing, false);
	for_each_direction(way)
		expect_moved(way, SIZE);
	close_lanes();
}

/* The same, with no other path. */
void test_call_outage(void)
{
	const struct ferry_call_attr attr = { .depth = 2, .outage_ms = 300 };

	get_halfway(&attr);
	WRITE_ONCE(flooding, true);
	for_each_direction(way) {
		CHECK_EQ(finish_call(&rig.calls[way]), -ETIMEDOUT);
		CHECK(rig.calls[way].call.ran == FERRY_RAN_MAYBE && !rig.calls[way].call.pages_kept);
	}
	CHECK_EQ(status_now().cause, FERRY_CAUSE_OUTAGE);
	close_lanes();
}

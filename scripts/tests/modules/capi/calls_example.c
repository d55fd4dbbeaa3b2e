// SPDX-License-Identifier: GPL-2.0
/* The example of calls in Documentation/c-api.rst. It speaks as samples/modules/sum does. */

#include <linux/mm.h>
#include <linux/slab.h>

#include "rig.h"

static int sum_service(struct ferry_incoming *call, void *ctx)
{
	u8 *bytes __free(kvfree) = kvmalloc(call->pages_len, GFP_KERNEL);
	__le64 sum = 0;
	int err;

	if (!bytes)
		return -ENOMEM;
	err = ferry_incoming_fetch(call, bytes, call->pages_len);
	if (err)
		return err;
	for (size_t i = 0; i < call->pages_len; i++)
		le64_add_cpu(&sum, bytes[i]);
	return ferry_incoming_reply(call, &sum, sizeof(sum));
}

static s64 ask_for_sum(struct ferry_caller *caller, struct page *page, u32 len)
{
	struct ferry_call call = {
		.direction = FERRY_TO_SERVER,
		.pages = { .page = page, .len = len },
		.timeout_ms = 30000,
	};
	__le64 sum;
	ssize_t got = ferry_call_run(caller, &call, &sum, sizeof(sum));

	if (got < 0)
		return got;
	return got == sizeof(sum) ? le64_to_cpu(sum) : -EPROTO;
}

static void check_sums(void)
{
	struct page *page = MUST(alloc_pages(GFP_KERNEL | __GFP_COMP, get_order(100000)));

	memset(page_address(page), 3, 100000);
	EXPECT_EQ(ask_for_sum(rig.caller, page, 5), 15);
	EXPECT_EQ(ask_for_sum(rig.caller, page, 100000), 300000);
	put_page(page);
}

void test_calls_example(void)
{
	serve_with(sum_service, NULL);
	connect_caller(NULL, NULL);
	check_sums();
}

/* ferry_sum_server must be loaded. */
void test_rust_service(void)
{
	rig.listening = rig.address;
	((struct sockaddr_in *)&rig.listening)->sin_port = htons(7481);
	connect_caller(NULL, NULL);
	check_sums();
}

// SPDX-License-Identifier: GPL-2.0
/* Calls that are still in flight as the module goes. Each callback logs its end. */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/module.h>

#include "rig.h"

#define CALLS 4
#define WORKERS 2

static bool forgetful;
module_param(forgetful, bool, 0444);
MODULE_PARM_DESC(forgetful, "Go without unregistering the client that has calls in flight");

enum { CLIENT, CALLER, SERVER, HANDLES };

static unsigned long handles[HANDLES];
module_param_array(handles, ulong, NULL, 0400);
MODULE_PARM_DESC(handles, "What a forgetful module leaves, for the next load to free as it goes");

static struct ferry_call calls[CALLS];
static atomic_t begun;

static int dawdle(struct ferry_incoming *call, void *ctx)
{
	int err;

	atomic_inc(&begun);
	err = ferry_incoming_sleep(call, 4 * PATIENCE_MS);
	/* Longer than Ferry is patient with connections. */
	msleep(1200);
	pr_info("service returns %d\n", err);
	return err;
}

static void log_end(struct ferry_call *call, int err, const void *reply, size_t len)
{
	pr_info("call ends with %d\n", err);
}

void test_leave_calls(void)
{
	const struct ferry_call_attr attr = { .depth = CALLS, .workers = WORKERS };

	/* The rig's own client ends with the case. */
	unregister();
	rig.client = MUST(ferry_client_register(NULL, NULL));
	serve_with(dawdle, &attr);
	connect_caller(&attr, NULL);
	for (int i = 0; i < CALLS; i++) {
		calls[i].done = log_end;
		CHECK_EQ(ferry_call_start(rig.caller, &calls[i], NULL), 0);
	}
	WAIT_UNTIL(atomic_read(&begun) == WORKERS);
	handles[CLIENT] = (unsigned long)no_free_ptr(rig.client);
	handles[CALLER] = (unsigned long)no_free_ptr(rig.caller);
	handles[SERVER] = (unsigned long)no_free_ptr(rig.server);
}

void end_left_calls(void)
{
	if (!handles[CLIENT] || forgetful)
		return;
	ferry_client_unregister((void *)handles[CLIENT]);
	pr_info("unregistered\n");
	ferry_caller_free((void *)handles[CALLER]);
	ferry_server_free((void *)handles[SERVER]);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * For LD_PRELOAD: makes a program of rdma-core wait before it disconnects.
 *
 * rxe reports a message before it acknowledges it, and drops the
 * acknowledgement if the receiver disconnects in between. No priority rules
 * that out, but a sleep lets rxe's worker finish.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <unistd.h>

#define DELAY_US 250000

int rdma_disconnect(struct rdma_cm_id *id)
{
	typeof(rdma_disconnect) *disconnect = dlsym(RTLD_NEXT, __func__);

	usleep(DELAY_US);
	return disconnect(id);
}

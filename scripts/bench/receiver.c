// SPDX-License-Identifier: GPL-2.0
/*
 * The least that saves a device's frames with plain libibverbs: the peer of
 * `ferry capture` in the benchmarks.
 *
 *   receiver DEVICE GID_INDEX MTU FRAME_SIZE PEER_IP PEER_QPN COUNT FILE
 *
 * It prints its queue pair number on standard error once it is connected. It
 * sleeps until frames have come, and writes each batch from the receive buffers
 * with one call. It checks nothing, and keeps neither lengths nor checksums.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* As many as `ferry capture` has for frames of 64 KiB. */
#define DEPTH 1024
#define BATCH 32

static struct ibv_comp_channel *channel;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *buffers;
static size_t frame_size;

static void post_receive(uint64_t index)
{
	struct ibv_sge sge = {
		(uintptr_t)buffers->addr + index * frame_size, frame_size, buffers->lkey
	};
	struct ibv_recv_wr *refused, wr = { .wr_id = index, .sg_list = &sge, .num_sge = 1 };

	if (ibv_post_recv(qp, &wr, &refused))
		errx(1, "cannot post a receive");
}

static void make_queues(const char *name)
{
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC, .cap = { 1, DEPTH, 1, 1 } };
	struct ibv_device **device = ibv_get_device_list(NULL);
	struct ibv_context *context;
	struct ibv_pd *pd;

	while (device && *device && strcmp(ibv_get_device_name(*device), name))
		device++;
	context = device && *device ? ibv_open_device(*device) : NULL;
	pd = context ? ibv_alloc_pd(context) : NULL;
	if (!pd)
		errx(1, "cannot open %s", name);
	buffers = ibv_reg_mr(pd, aligned_alloc(4096, DEPTH * frame_size), DEPTH * frame_size,
			     IBV_ACCESS_LOCAL_WRITE);
	channel = ibv_create_comp_channel(context);
	cq = ibv_create_cq(context, DEPTH + 1, NULL, channel, 0);
	attr.send_cq = cq;
	attr.recv_cq = cq;
	qp = buffers && channel && cq ? ibv_create_qp(pd, &attr) : NULL;
	if (!qp)
		err(1, "cannot make the queues");
}

static void connect_to(const char *ip, int qpn, int gid_index, int mtu)
{
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = 1,
		.path_mtu = IBV_MTU_256 + __builtin_ctz(mtu / 256),
		.dest_qp_num = qpn,
		.min_rnr_timer = 12,
		.ah_attr = { .is_global = 1, .port_num = 1 },
	};

	attr.ah_attr.grh = (struct ibv_global_route){
		.sgid_index = gid_index, .hop_limit = 64, .dgid.raw = { [10] = 0xff, [11] = 0xff },
	};
	if (inet_pton(AF_INET, ip, &attr.ah_attr.grh.dgid.raw[12]) != 1 ||
	    ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX |
			  IBV_QP_ACCESS_FLAGS))
		errx(1, "cannot go to INIT");
	for (int index = 0; index < DEPTH; index++)
		post_receive(index);
	attr.qp_state = IBV_QPS_RTR;
	if (ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
			  IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER))
		errx(1, "cannot go to RTR");
}

static int wait_for_frames(struct ibv_wc *done)
{
	struct ibv_cq *notified;
	void *context;
	int count;

	while (!(count = ibv_poll_cq(cq, BATCH, done))) {
		if (ibv_req_notify_cq(cq, 0))
			errx(1, "cannot arm the CQ");
		count = ibv_poll_cq(cq, BATCH, done);
		if (count)
			break;
		if (ibv_get_cq_event(channel, &notified, &context))
			err(1, "cannot wait");
		ibv_ack_cq_events(cq, 1);
	}
	if (count < 0)
		errx(1, "cannot poll the CQ");
	return count;
}

int main(int argc, char **argv)
{
	struct ibv_wc done[BATCH];
	struct iovec frames[BATCH];
	int file, count;

	if (argc != 9)
		errx(2, "usage: receiver DEVICE GID_INDEX MTU FRAME_SIZE %s",
		     "PEER_IP PEER_QPN COUNT FILE");
	frame_size = atoi(argv[4]);
	file = open(argv[8], O_WRONLY | O_CREAT | O_EXCL, 0644);
	if (file < 0)
		err(1, "%s", argv[8]);
	make_queues(argv[1]);
	connect_to(argv[5], atoi(argv[6]), atoi(argv[2]), atoi(argv[3]));
	fprintf(stderr, "{\"qpn\": %u}\ncapturing\n", qp->qp_num);

	for (long left = atol(argv[7]); left > 0; left -= count) {
		ssize_t bytes = 0;

		count = wait_for_frames(done);
		for (int index = 0; index < count; index++) {
			if (done[index].status != IBV_WC_SUCCESS)
				errx(1, "a frame failed: %s", ibv_wc_status_str(done[index].status));
			frames[index].iov_base = buffers->addr + done[index].wr_id * frame_size;
			frames[index].iov_len = done[index].byte_len;
			bytes += done[index].byte_len;
		}
		if (writev(file, frames, count) != bytes)
			err(1, "%s", argv[8]);
		for (int index = 0; index < count; index++)
			post_receive(done[index].wr_id);
	}
	if (fdatasync(file))
		err(1, "%s", argv[8]);
	return 0;
}

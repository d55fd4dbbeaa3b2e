// SPDX-License-Identifier: GPL-2.0
/*
 * A detector on plain libibverbs, with no connection manager, for the tests of
 * `ferry capture`.
 *
 *   detector [--alike] DEVICE GID_INDEX rc|uc MTU FRAME_SIZE
 *            [SLOTS STRIDE SLOT_BITS PIECES]
 *
 * It prints its queue pair number, and sends from PSN 0. Its input is a line
 * "IP QPN RKEY BASE" with the host's end, then lines "FIRST COUNT". For each it
 * sends the frames of those numbers, and prints "sent".
 *
 * Without a ring a frame is one SEND, and its immediate value is its number.
 * With one it is PIECES WRITEs. The last has the immediate value, with the slot
 * in the low SLOT_BITS bits, and above them as much of the number as fits.
 *
 * Each 32-bit word of a frame holds the frame's number plus its own index times
 * WORD_STEP. With --alike all are zeros, which cost nothing to make.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORD_STEP 0x9e3779b1u
#define FRAMES_IN_FLIGHT 16
#define PORT 1

struct detector {
	bool reliable, alike;
	unsigned int gid_index, mtu, frame_size;
	unsigned int slots, stride, slot_bits, pieces;
	unsigned int rkey;
	unsigned long long base;
	struct ibv_comp_channel *channel;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *frames;
};

static void *need(void *object, const char *what)
{
	if (!object)
		err(1, "cannot %s", what);
	return object;
}

static void check(int error, const char *what)
{
	if (error)
		errx(1, "cannot %s: %s", what, strerror(error > 0 ? error : errno));
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **device = need(ibv_get_device_list(NULL), "list the devices");

	while (*device && strcmp(ibv_get_device_name(*device), name))
		device++;
	if (!*device)
		errx(1, "there is no device %s", name);
	return need(ibv_open_device(*device), "open the device");
}

static void make_queues(struct detector *d, struct ibv_context *context)
{
	struct ibv_pd *pd = need(ibv_alloc_pd(context), "allocate a PD");
	size_t size = (size_t)FRAMES_IN_FLIGHT * d->frame_size;
	struct ibv_qp_init_attr attr = {
		.qp_type = d->reliable ? IBV_QPT_RC : IBV_QPT_UC,
		.cap.max_send_wr = FRAMES_IN_FLIGHT * d->pieces,
		.cap.max_send_sge = 1,
	};

	d->frames = need(ibv_reg_mr(pd, need(calloc(1, size), "allocate the frames"), size,
				    IBV_ACCESS_LOCAL_WRITE), "register the frames");
	d->channel = need(ibv_create_comp_channel(context), "create a channel");
	d->cq = need(ibv_create_cq(context, attr.cap.max_send_wr, NULL, d->channel, 0),
		     "create a CQ");
	attr.send_cq = d->cq;
	attr.recv_cq = d->cq;
	d->qp = need(ibv_create_qp(pd, &attr), "create a QP");
}

static void connect_to_host(struct detector *d)
{
	int rtr = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
	int rts = IBV_QP_STATE | IBV_QP_SQ_PSN;
	struct ibv_qp_attr attr = {
		.qp_state = IBV_QPS_INIT,
		.port_num = PORT,
		.path_mtu = IBV_MTU_256 + __builtin_ctz(d->mtu / 256),
		.ah_attr.is_global = 1,
		.ah_attr.port_num = PORT,
		.ah_attr.grh.sgid_index = d->gid_index,
		.ah_attr.grh.hop_limit = 64,
		.ah_attr.grh.dgid.raw = { [10] = 0xff, [11] = 0xff },
		.timeout = 18,
		.retry_cnt = 7,
		.rnr_retry = 7,
	};
	char ip[16];

	if (scanf("%15s %u %u %llu", ip, &attr.dest_qp_num, &d->rkey, &d->base) != 4 ||
	    inet_pton(AF_INET, ip, &attr.ah_attr.grh.dgid.raw[12]) != 1)
		errx(1, "the first line must be IP QPN RKEY BASE");
	if (d->reliable) {
		rtr |= IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
		rts |= IBV_QP_MAX_QP_RD_ATOMIC | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
		       IBV_QP_RNR_RETRY;
	}
	check(ibv_modify_qp(d->qp, &attr, IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX |
			    IBV_QP_ACCESS_FLAGS), "go to INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(d->qp, &attr, rtr), "go to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(d->qp, &attr, rts), "go to RTS");
}

static void post_frame(struct detector *d, uint32_t number)
{
	char *frame = (char *)d->frames->addr + number % FRAMES_IN_FLIGHT * d->frame_size;
	unsigned int slot = d->slots ? number % d->slots : 0;

	for (uint32_t index = 0; !d->alike && index < d->frame_size / 4; index++)
		((uint32_t *)frame)[index] = number + index * WORD_STEP;

	for (unsigned int piece = 0; piece < d->pieces; piece++) {
		size_t start = (size_t)d->frame_size * piece / d->pieces;
		size_t end = (size_t)d->frame_size * (piece + 1) / d->pieces;
		struct ibv_sge sge = { (uintptr_t)frame + start, end - start, d->frames->lkey };
		struct ibv_send_wr *refused, wr = {
			.opcode = IBV_WR_RDMA_WRITE,
			.sg_list = &sge,
			.num_sge = 1,
			.wr.rdma.remote_addr = d->base + (uint64_t)slot * d->stride + start,
			.wr.rdma.rkey = d->rkey,
		};

		if (end == d->frame_size) {
			wr.opcode = d->slots ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_SEND_WITH_IMM;
			wr.send_flags = IBV_SEND_SIGNALED;
			wr.imm_data = htonl(number << d->slot_bits | slot);
		}
		check(ibv_post_send(d->qp, &wr, &refused), "post");
	}
}

/* It sleeps, since polling would take the processor that rxe needs. */
static void wait_for_frame(struct detector *d)
{
	bool armed = false;
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;
	int found;

	while (!(found = ibv_poll_cq(d->cq, 1, &wc))) {
		if (armed) {
			check(ibv_get_cq_event(d->channel, &cq, &context), "wait");
			ibv_ack_cq_events(cq, 1);
		} else {
			check(ibv_req_notify_cq(d->cq, 0), "arm the CQ");
		}
		armed = !armed;
	}
	if (found < 0)
		errx(1, "cannot poll the CQ");
	if (wc.status != IBV_WC_SUCCESS)
		errx(1, "a frame failed: %s", ibv_wc_status_str(wc.status));
}

static void send_frames(struct detector *d, uint32_t first, uint32_t count)
{
	uint32_t posted = 0;

	for (uint32_t done = 0; done < count; done++) {
		while (posted < count && posted - done < FRAMES_IN_FLIGHT)
			post_frame(d, first + posted++);
		wait_for_frame(d);
	}
}

int main(int argc, char **argv)
{
	struct detector d = { .pieces = 1 };
	uint32_t first, count;

	d.alike = argc > 1 && !strcmp(argv[1], "--alike");
	argc -= d.alike;
	argv += d.alike;
	if (argc != 6 && argc != 10)
		errx(2, "usage: detector [--alike] DEVICE GID_INDEX rc|uc MTU FRAME_SIZE %s",
		     "[SLOTS STRIDE SLOT_BITS PIECES]");
	d.gid_index = atoi(argv[2]);
	d.reliable = !strcmp(argv[3], "rc");
	d.mtu = atoi(argv[4]);
	d.frame_size = atoi(argv[5]);
	if (argc == 10) {
		d.slots = atoi(argv[6]);
		d.stride = atoi(argv[7]);
		d.slot_bits = atoi(argv[8]);
		d.pieces = atoi(argv[9]);
	}
	if (d.mtu < 256 || !d.frame_size || d.frame_size % 4 || !d.pieces || d.slot_bits > 31)
		errx(2, "those sizes make no sense");

	setlinebuf(stdout);
	make_queues(&d, open_device(argv[1]));
	printf("%u\n", d.qp->qp_num);
	connect_to_host(&d);
	while (scanf("%u %u", &first, &count) == 2) {
		send_frames(&d, first, count);
		puts("sent");
	}
	return 0;
}

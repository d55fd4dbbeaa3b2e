// SPDX-License-Identifier: GPL-2.0
/*
 * The peer of ferry_rate.rs, on plain verbs: as it loads, it streams 64-byte
 * messages between two queue pairs of one device and logs how many arrived.
 *
 * Sends go inline, in chains of which only the last is signalled. Receives are
 * posted again in chains. Both happen in the completion handlers.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>

#define PORT 1
#define WORDS 8
#define MESSAGE_SIZE (WORDS * sizeof(u64))
#define SEND_DEPTH 128
#define RECV_DEPTH 512
#define CHAIN 32
#define RNR_TIMER 12

static char *device;
module_param(device, charp, 0);
MODULE_PARM_DESC(device, "Name of the RDMA device");

static unsigned int gid_index;
module_param(gid_index, uint, 0);
MODULE_PARM_DESC(gid_index, "A RoCE v2 entry of its first port's GID table");

static unsigned int ms = 1000;
module_param(ms, uint, 0);
MODULE_PARM_DESC(ms, "Length of the run, after a warm-up of a tenth of that");

static bool workqueue;
module_param(workqueue, bool, 0);
MODULE_PARM_DESC(workqueue, "Poll from a workqueue instead of a softirq");

static bool verify;
module_param(verify, bool, 0);
MODULE_PARM_DESC(verify, "Number each message, and check its contents");

struct end {
	struct ib_cq *cq;
	struct ib_qp *qp;
};

struct slot {
	struct ib_cqe cqe;
	struct ib_recv_wr wr;
	struct ib_sge sge;
	u64 *words;
};

struct stream {
	struct ib_device *dev;
	struct ib_pd *pd;
	int error;
	bool stopped;

	struct end sender ____cacheline_aligned;
	/* Keeps the numbers in order while the first chains are posted. */
	spinlock_t send_lock;
	unsigned long sent;
	struct ib_cqe send_cqe;
	struct ib_send_wr chain[CHAIN];
	struct ib_sge sges[CHAIN];
	u64 messages[CHAIN][WORDS];

	struct end receiver ____cacheline_aligned;
	unsigned long received;
	struct ib_recv_wr *used;
	struct slot slots[RECV_DEPTH];
};

static struct ib_device *chosen;

static void note_error(struct stream *s, int error)
{
	if (error)
		cmpxchg(&s->error, 0, error);
}

static void send_chain(struct stream *s)
{
	guard(spinlock_bh)(&s->send_lock);

	if (s->stopped)
		return;
	for (int i = 0; verify && i < CHAIN; i++)
		memset64(s->messages[i], s->sent + i, WORDS);
	note_error(s, ib_post_send(s->sender.qp, s->chain, NULL));
	s->sent += CHAIN;
}

static void send_done(struct ib_cq *cq, struct ib_wc *wc)
{
	if (wc->status == IB_WC_SUCCESS)
		send_chain(cq->cq_context);
	else
		note_error(cq->cq_context, -EIO);
}

static void recv_done(struct ib_cq *cq, struct ib_wc *wc)
{
	struct slot *slot = container_of(wc->wr_cqe, struct slot, cqe);
	struct stream *s = cq->cq_context;

	if (wc->status != IB_WC_SUCCESS || wc->byte_len != MESSAGE_SIZE) {
		note_error(s, -EIO);
		return;
	}
	ib_dma_sync_single_for_cpu(s->dev, slot->sge.addr, MESSAGE_SIZE, DMA_FROM_DEVICE);
	for (int i = 0; verify && i < WORDS; i++)
		note_error(s, slot->words[i] == s->received ? 0 : -EBADMSG);
	ib_dma_sync_single_for_device(s->dev, slot->sge.addr, MESSAGE_SIZE, DMA_FROM_DEVICE);

	slot->wr.next = s->used;
	s->used = &slot->wr;
	if ((s->received + 1) % CHAIN == 0) {
		note_error(s, ib_post_recv(s->receiver.qp, s->used, NULL));
		s->used = NULL;
	}
	/* Last, so that nothing is posted once the final message has been counted. */
	smp_store_release(&s->received, s->received + 1);
}

static unsigned long received(struct stream *s)
{
	/* Pairs with recv_done(). */
	return smp_load_acquire(&s->received);
}

static int create_end(struct stream *s, struct end *end, int vector)
{
	/* Draining takes one more place in each queue. */
	struct ib_qp_init_attr init = {
		.qp_type = IB_QPT_RC,
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.cap.max_send_wr = SEND_DEPTH + 1,
		.cap.max_recv_wr = RECV_DEPTH + 1,
		.cap.max_send_sge = 1,
		.cap.max_recv_sge = 1,
		.cap.max_inline_data = MESSAGE_SIZE,
	};
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT, .port_num = PORT };
	struct ib_cq *cq;
	struct ib_qp *qp;

	cq = ib_alloc_cq(s->dev, s, SEND_DEPTH + RECV_DEPTH + 2,
			 vector % s->dev->num_comp_vectors,
			 workqueue ? IB_POLL_WORKQUEUE : IB_POLL_SOFTIRQ);
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	end->cq = cq;

	init.send_cq = cq;
	init.recv_cq = cq;
	qp = ib_create_qp(s->pd, &init);
	if (IS_ERR(qp))
		return PTR_ERR(qp);
	end->qp = qp;

	return ib_modify_qp(qp, &attr,
			    IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS);
}

static void destroy_end(struct end *end)
{
	if (end->qp) {
		ib_drain_qp(end->qp);
		ib_destroy_qp(end->qp);
	}
	if (end->cq)
		ib_free_cq(end->cq);
}

static int connect_to(struct ib_qp *qp, struct ib_qp *peer)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_RTR,
		.dest_qp_num = peer->qp_num,
		.min_rnr_timer = RNR_TIMER,
		.timeout = 16,
		.retry_cnt = 6,
		.rnr_retry = 7,
		.ah_attr.type = rdma_ah_find_type(qp->device, PORT),
	};
	const struct ib_gid_attr *source;
	struct ib_port_attr port;
	union ib_gid gid;
	int error;

	source = rdma_get_gid_attr(qp->device, PORT, gid_index);
	if (IS_ERR(source))
		return PTR_ERR(source);
	gid = source->gid;
	/* The core resolves no Ethernet address for a kernel caller. The peer's is our own. */
	error = rdma_read_gid_l2_fields(source, NULL, attr.ah_attr.roce.dmac) ?:
		ib_query_port(qp->device, PORT, &port);
	rdma_put_gid_attr(source);
	if (error)
		return error;
	attr.path_mtu = port.active_mtu;
	rdma_ah_set_port_num(&attr.ah_attr, PORT);
	rdma_ah_set_grh(&attr.ah_attr, &gid, 0, gid_index, 64, 0);
	error = ib_modify_qp(qp, &attr,
			     IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN |
			     IB_QP_RQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER);
	if (error)
		return error;

	attr.qp_state = IB_QPS_RTS;
	return ib_modify_qp(qp, &attr,
			    IB_QP_STATE | IB_QP_SQ_PSN | IB_QP_TIMEOUT | IB_QP_RETRY_CNT |
			    IB_QP_RNR_RETRY | IB_QP_MAX_QP_RD_ATOMIC);
}

static int post_slot(struct stream *s, struct slot *slot)
{
	u64 *words = kzalloc(MESSAGE_SIZE, GFP_KERNEL);

	if (!words)
		return -ENOMEM;
	slot->sge.addr = ib_dma_map_single(s->dev, words, MESSAGE_SIZE, DMA_FROM_DEVICE);
	if (ib_dma_mapping_error(s->dev, slot->sge.addr)) {
		kfree(words);
		return -ENOMEM;
	}
	slot->words = words;
	slot->sge.length = MESSAGE_SIZE;
	slot->sge.lkey = s->pd->local_dma_lkey;
	slot->cqe.done = recv_done;
	slot->wr.wr_cqe = &slot->cqe;
	slot->wr.sg_list = &slot->sge;
	slot->wr.num_sge = 1;
	return ib_post_recv(s->receiver.qp, &slot->wr, NULL);
}

/* Inline data is copied as it is posted, so one chain serves every time. */
static void build_chain(struct stream *s)
{
	s->send_cqe.done = send_done;
	for (int i = 0; i < CHAIN; i++) {
		bool last = i == CHAIN - 1;

		s->sges[i].addr = (uintptr_t)s->messages[i];
		s->sges[i].length = MESSAGE_SIZE;
		s->chain[i] = (struct ib_send_wr) {
			.next = last ? NULL : &s->chain[i + 1],
			.wr_cqe = &s->send_cqe,
			.sg_list = &s->sges[i],
			.num_sge = 1,
			.opcode = IB_WR_SEND,
			.send_flags = IB_SEND_INLINE | (last ? IB_SEND_SIGNALED : 0),
		};
	}
}

static int set_up(struct stream *s)
{
	int error = create_end(s, &s->sender, 0) ?: create_end(s, &s->receiver, 1);

	for (int i = 0; !error && i < RECV_DEPTH; i++)
		error = post_slot(s, &s->slots[i]);
	build_chain(s);
	return error ?: connect_to(s->sender.qp, s->receiver.qp) ?:
			connect_to(s->receiver.qp, s->sender.qp);
}

static void tear_down(struct stream *s)
{
	destroy_end(&s->sender);
	destroy_end(&s->receiver);
	for (int i = 0; i < RECV_DEPTH && s->slots[i].words; i++) {
		ib_dma_unmap_single(s->dev, s->slots[i].sge.addr, MESSAGE_SIZE, DMA_FROM_DEVICE);
		kfree(s->slots[i].words);
	}
}

static int measure(struct stream *s)
{
	unsigned long count;
	u64 ns;

	for (int i = 0; i < SEND_DEPTH / CHAIN; i++)
		send_chain(s);
	msleep(ms / 10);
	ns = ktime_get_ns();
	count = received(s);
	msleep(ms);
	count = received(s) - count;
	ns = ktime_get_ns() - ns;

	scoped_guard(spinlock_bh, &s->send_lock)
		s->stopped = true;
	for (int waited = 0; received(s) != s->sent && !READ_ONCE(s->error); waited++) {
		if (waited == 500)
			return -ETIMEDOUT;
		msleep(20);
	}
	if (!s->error)
		pr_info("%lu messages in %llu ns, of %lu\n", count, ns, s->sent);
	return s->error;
}

static int run(struct ib_device *dev)
{
	struct stream *s __free(kfree) = kzalloc_obj(*s);
	int error;

	if (!s)
		return -ENOMEM;
	s->dev = dev;
	spin_lock_init(&s->send_lock);
	s->pd = ib_alloc_pd(dev, 0);
	if (IS_ERR(s->pd))
		return PTR_ERR(s->pd);
	error = set_up(s) ?: measure(s);
	tear_down(s);
	ib_dealloc_pd(s->pd);
	return error;
}

/* The reference makes the device's removal wait for the run. */
static int choose(struct ib_device *dev)
{
	if (device && !strcmp(dev_name(&dev->dev), device) && ib_device_try_get(dev) &&
	    cmpxchg(&chosen, NULL, dev))
		ib_device_put(dev);
	return -EOPNOTSUPP;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = choose };

static int __init verbs_rate_init(void)
{
	int error = ib_register_client(&client);

	if (error)
		return error;
	ib_unregister_client(&client);
	if (!chosen)
		return -ENODEV;
	error = run(chosen);
	ib_device_put(chosen);
	return error;
}
module_init(verbs_rate_init);

static void __exit verbs_rate_exit(void)
{
}
module_exit(verbs_rate_exit);

MODULE_DESCRIPTION("Message rate of plain kernel verbs");
MODULE_LICENSE("GPL");

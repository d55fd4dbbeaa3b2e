// SPDX-License-Identifier: GPL-2.0
/*
 * The peer of ferry_rate.rs, on plain verbs: as it loads, it streams 64-byte
 * messages between two queue pairs of one device and logs how many arrived.
 *
 * Sends go inline, in chains of which only the last is signalled. Receives are
 * posted again in chains. Both happen in the completion handlers.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "verbs_pair.h"

#define CHAIN 32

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
	int error = create_end(s->pd, s, &s->sender, 0) ?: create_end(s->pd, s, &s->receiver, 1);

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

MODULE_DESCRIPTION("Message rate of plain kernel verbs");
MODULE_LICENSE("GPL");

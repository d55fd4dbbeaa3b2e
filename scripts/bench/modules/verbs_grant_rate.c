// SPDX-License-Identifier: GPL-2.0
/*
 * The peer of ferry_grant_rate.rs, on plain verbs: as it loads, a client reads
 * 4 KiB at a time from a server on the same device, and logs how often.
 *
 * For each I/O the client maps its page, takes a region from an ib_mr_pool, and
 * posts the registration and an inline command as one chain. The server posts a
 * WRITE and an inline reply that invalidates the key, also as one chain. Only
 * the SENDs are signalled, and receives are posted again in chains.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include "verbs_pair.h"

#include <rdma/mr_pool.h>

#define IO_SIZE SZ_4K
#define DEPTH 32
#define RECEIVES 128
#define CHAIN 32
#define FILLING 0x5a

/* A command, and its reply. */
struct message {
	u64 address;
	u32 key;
	u32 slot;
};

struct receive {
	struct ib_cqe cqe;
	struct ib_recv_wr wr;
	struct ib_sge sge;
	struct message *message;
};

struct side {
	struct end end;
	struct ib_recv_wr *used;
	unsigned int count;
	struct receive receives[RECEIVES];
};

struct io {
	struct ib_cqe cqe;
	struct scatterlist sg;
	struct ib_mr *mr;
	/* Of the command's completion and the reply, which one handler takes. */
	int pending;
};

struct bench {
	struct ib_device *dev;
	struct ib_pd *pd;
	int error;
	bool stopped;
	atomic_t running;
	unsigned long done;
	struct io ios[DEPTH];
	struct side client, server;
	struct ib_cqe reply_cqe;
	void *data;
	struct ib_sge data_sge;
};

static void note_error(struct bench *b, int error)
{
	if (error)
		cmpxchg(&b->error, 0, error);
}

static void check_done(struct ib_cq *cq, struct ib_wc *wc)
{
	note_error(cq->cq_context, wc->status == IB_WC_SUCCESS ? 0 : -EIO);
}

static void release(struct bench *b, struct io *io)
{
	ib_mr_pool_put(b->client.end.qp, &b->client.end.qp->rdma_mrs, io->mr);
	io->mr = NULL;
	ib_dma_unmap_sg(b->dev, &io->sg, 1, DMA_FROM_DEVICE);
}

static int start_io(struct bench *b, struct io *io)
{
	struct ib_qp *qp = b->client.end.qp;
	struct message command = { .slot = io - b->ios };
	struct ib_sge sge = { .addr = (uintptr_t)&command, .length = sizeof(command) };
	struct ib_send_wr send = {
		.wr_cqe = &io->cqe,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_INLINE | IB_SEND_SIGNALED,
	};
	struct ib_reg_wr reg = {
		.wr = { .next = &send, .wr_cqe = &b->reply_cqe, .opcode = IB_WR_REG_MR },
		.access = IB_ACCESS_LOCAL_WRITE | IB_ACCESS_REMOTE_WRITE,
	};

	if (verify)
		memset(sg_virt(&io->sg), 0, IO_SIZE);
	if (!ib_dma_map_sg(b->dev, &io->sg, 1, DMA_FROM_DEVICE))
		return -ENOMEM;
	/* The pool has one for each I/O. */
	io->mr = ib_mr_pool_get(qp, &qp->rdma_mrs);
	if (ib_map_mr_sg(io->mr, &io->sg, 1, NULL, PAGE_SIZE) != 1)
		return -EIO;
	ib_update_fast_reg_key(io->mr, ib_inc_rkey(io->mr->rkey));
	reg.mr = io->mr;
	reg.key = io->mr->rkey;
	command.key = io->mr->rkey;
	command.address = io->mr->iova;
	io->pending = 2;
	return ib_post_send(qp, &reg.wr, NULL);
}

static void end_part(struct bench *b, struct io *io)
{
	if (--io->pending)
		return;
	release(b, io);
	if (verify && memchr_inv(sg_virt(&io->sg), FILLING, IO_SIZE))
		note_error(b, -EBADMSG);
	WRITE_ONCE(b->done, b->done + 1);
	if (READ_ONCE(b->stopped))
		atomic_dec(&b->running);
	else
		note_error(b, start_io(b, io));
}

static void command_done(struct ib_cq *cq, struct ib_wc *wc)
{
	if (wc->status == IB_WC_SUCCESS)
		end_part(cq->cq_context, container_of(wc->wr_cqe, struct io, cqe));
	else
		note_error(cq->cq_context, -EIO);
}

static bool take_message(struct bench *b, struct side *side, struct ib_wc *wc, struct message *out)
{
	struct receive *receive = container_of(wc->wr_cqe, struct receive, cqe);

	if (wc->status != IB_WC_SUCCESS || wc->byte_len != sizeof(*out)) {
		note_error(b, -EIO);
		return false;
	}
	ib_dma_sync_single_for_cpu(b->dev, receive->sge.addr, sizeof(*out), DMA_FROM_DEVICE);
	*out = *receive->message;
	ib_dma_sync_single_for_device(b->dev, receive->sge.addr, sizeof(*out), DMA_FROM_DEVICE);
	receive->wr.next = side->used;
	side->used = &receive->wr;
	if (++side->count % CHAIN == 0) {
		note_error(b, ib_post_recv(side->end.qp, side->used, NULL));
		side->used = NULL;
	}
	return true;
}

static void reply_received(struct ib_cq *cq, struct ib_wc *wc)
{
	struct bench *b = cq->cq_context;
	struct message reply;
	struct io *io;

	if (!take_message(b, &b->client, wc, &reply))
		return;
	io = &b->ios[reply.slot % DEPTH];
	if (io->mr && (wc->wc_flags & IB_WC_WITH_INVALIDATE) &&
	    wc->ex.invalidate_rkey == io->mr->rkey)
		end_part(b, io);
	else
		note_error(b, -EPROTO);
}

static void command_received(struct ib_cq *cq, struct ib_wc *wc)
{
	struct bench *b = cq->cq_context;
	struct message command;
	struct ib_sge sge = { .addr = (uintptr_t)&command, .length = sizeof(command) };
	struct ib_send_wr reply = {
		.wr_cqe = &b->reply_cqe,
		.sg_list = &sge,
		.num_sge = 1,
		.opcode = IB_WR_SEND_WITH_INV,
		.send_flags = IB_SEND_INLINE | IB_SEND_SIGNALED,
	};
	struct ib_rdma_wr write = {
		.wr = {
			.next = &reply,
			.wr_cqe = &b->reply_cqe,
			.sg_list = &b->data_sge,
			.num_sge = 1,
			.opcode = IB_WR_RDMA_WRITE,
		},
	};

	if (!take_message(b, &b->server, wc, &command))
		return;
	write.remote_addr = command.address;
	write.rkey = command.key;
	reply.ex.invalidate_rkey = command.key;
	note_error(b, ib_post_send(b->server.end.qp, &write.wr, NULL));
}

static void *map_new(struct bench *b, struct ib_sge *sge, size_t size, enum dma_data_direction dir)
{
	void *memory = kmalloc(size, GFP_KERNEL);

	if (!memory)
		return NULL;
	memset(memory, FILLING, size);
	*sge = (struct ib_sge) {
		.addr = ib_dma_map_single(b->dev, memory, size, dir),
		.length = size,
		.lkey = b->pd->local_dma_lkey,
	};
	if (!ib_dma_mapping_error(b->dev, sge->addr))
		return memory;
	kfree(memory);
	return NULL;
}

static void unmap_and_free(struct bench *b, void *memory, struct ib_sge *sge,
			   enum dma_data_direction dir)
{
	if (memory)
		ib_dma_unmap_single(b->dev, sge->addr, sge->length, dir);
	kfree(memory);
}

static int set_up_side(struct bench *b, struct side *side, int vector,
		       void (*received)(struct ib_cq *cq, struct ib_wc *wc))
{
	int error = create_end(b->pd, b, &side->end, vector);

	for (int i = 0; !error && i < RECEIVES; i++) {
		struct receive *r = &side->receives[i];

		r->message = map_new(b, &r->sge, sizeof(*r->message), DMA_FROM_DEVICE);
		r->cqe.done = received;
		r->wr = (struct ib_recv_wr) { .wr_cqe = &r->cqe, .sg_list = &r->sge, .num_sge = 1 };
		error = r->message ? ib_post_recv(side->end.qp, &r->wr, NULL) : -ENOMEM;
	}
	return error;
}

static int set_up(struct bench *b)
{
	struct end *client = &b->client.end, *server = &b->server.end;

	b->reply_cqe.done = check_done;
	b->data = map_new(b, &b->data_sge, IO_SIZE, DMA_TO_DEVICE);
	if (!b->data)
		return -ENOMEM;
	for (int i = 0; i < DEPTH; i++) {
		struct page *page = alloc_page(GFP_KERNEL);

		if (!page)
			return -ENOMEM;
		sg_init_table(&b->ios[i].sg, 1);
		sg_set_page(&b->ios[i].sg, page, IO_SIZE, 0);
		b->ios[i].cqe.done = command_done;
	}
	return set_up_side(b, &b->client, 0, reply_received) ?:
	       set_up_side(b, &b->server, 1, command_received) ?:
	       ib_mr_pool_init(client->qp, &client->qp->rdma_mrs, DEPTH, IB_MR_TYPE_MEM_REG, 1, 0) ?:
	       connect_to(client->qp, server->qp) ?: connect_to(server->qp, client->qp);
}

static void tear_down(struct bench *b)
{
	struct ib_qp *qp = b->client.end.qp;

	WRITE_ONCE(b->stopped, true);
	destroy_end(&b->server.end);
	if (qp) {
		ib_drain_qp(qp);
		for (int i = 0; i < DEPTH; i++)
			if (b->ios[i].mr)
				release(b, &b->ios[i]);
		ib_mr_pool_destroy(qp, &qp->rdma_mrs);
	}
	destroy_end(&b->client.end);
	for (int i = 0; i < RECEIVES; i++) {
		struct receive *ours = &b->client.receives[i], *theirs = &b->server.receives[i];

		unmap_and_free(b, ours->message, &ours->sge, DMA_FROM_DEVICE);
		unmap_and_free(b, theirs->message, &theirs->sge, DMA_FROM_DEVICE);
	}
	for (int i = 0; i < DEPTH && b->ios[i].cqe.done; i++)
		__free_page(sg_page(&b->ios[i].sg));
	unmap_and_free(b, b->data, &b->data_sge, DMA_TO_DEVICE);
}

static int measure(struct bench *b)
{
	unsigned long count;
	u64 ns;

	atomic_set(&b->running, DEPTH);
	for (int i = 0; i < DEPTH; i++)
		note_error(b, start_io(b, &b->ios[i]));
	msleep(ms / 10);
	ns = ktime_get_ns();
	count = READ_ONCE(b->done);
	msleep(ms);
	count = READ_ONCE(b->done) - count;
	ns = ktime_get_ns() - ns;

	WRITE_ONCE(b->stopped, true);
	for (int waited = 0; atomic_read(&b->running) && !READ_ONCE(b->error); waited++) {
		if (waited == 500)
			return -ETIMEDOUT;
		msleep(20);
	}
	if (!b->error)
		pr_info("%lu I/Os in %llu ns, of %lu\n", count, ns, READ_ONCE(b->done));
	return b->error;
}

static int run(struct ib_device *dev)
{
	struct bench *b __free(kfree) = kzalloc_obj(*b);
	int error;

	if (!b)
		return -ENOMEM;
	b->dev = dev;
	b->pd = ib_alloc_pd(dev, 0);
	if (IS_ERR(b->pd))
		return PTR_ERR(b->pd);
	error = set_up(b) ?: measure(b);
	tear_down(b);
	ib_dealloc_pd(b->pd);
	return error;
}

MODULE_DESCRIPTION("Rate of I/Os with their own regions, on plain kernel verbs");
MODULE_LICENSE("GPL");

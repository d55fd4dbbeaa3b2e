// SPDX-License-Identifier: GPL-2.0
/*
 * The shell sends each message back as it came, and the sandbox with every bit inverted. All that
 * a queue pair knows of the host is in its context.
 */

#include <rdma/ib_cache.h>

#include "fake_qp.h"

#define CONTEXT(qp, field) MLX5_GET(fpga_qpc, (qp)->context, field)
#define CONTEXT_AT(qp, field) MLX5_ADDR_OF(fpga_qpc, (qp)->context, field)

static void received(struct ib_cq *cq, struct ib_wc *wc);

static int receive_into(struct fake_qp *qp, struct fake_slot *slot)
{
	struct ib_recv_wr wr = { .wr_cqe = &slot->cqe, .sg_list = &slot->sge, .num_sge = 1 };

	slot->cqe.done = received;
	slot->sge.length = FAKE_MESSAGE_SIZE;
	return ib_post_recv(qp->qp, &wr, NULL);
}

static void answered(struct ib_cq *cq, struct ib_wc *wc)
{
	if (wc->status == IB_WC_SUCCESS)
		receive_into(cq->cq_context, container_of(wc->wr_cqe, struct fake_slot, cqe));
}

static void received(struct ib_cq *cq, struct ib_wc *wc)
{
	struct fake_slot *slot = container_of(wc->wr_cqe, struct fake_slot, cqe);
	struct fake_qp *qp = cq->cq_context;
	struct ib_send_wr wr = {
		.wr_cqe = &slot->cqe,
		.sg_list = &slot->sge,
		.num_sge = 1,
		.opcode = IB_WR_SEND,
		.send_flags = IB_SEND_SIGNALED,
	};

	if (wc->status != IB_WC_SUCCESS)
		return;

	if (CONTEXT(qp, qp_type) == MLX5_FPGA_QPC_QP_TYPE_SANDBOX_QP)
		for (u32 i = 0; i < wc->byte_len; i++)
			slot->bytes[i] ^= 0xff;
	WRITE_ONCE(qp->has_heard_host, true);
	atomic_add(max(DIV_ROUND_UP(wc->byte_len, 1024), 1), &qp->packets);
	slot->cqe.done = answered;
	slot->sge.length = wc->byte_len;
	ib_post_send(qp->qp, &wr, NULL);
}

struct fake_qp *fake_qp_create(struct ib_device *device)
{
	struct ib_qp_init_attr attr = {
		.cap = {
			/* Draining takes one more. */
			.max_send_wr = FAKE_SLOTS + 1,
			.max_recv_wr = FAKE_SLOTS + 1,
			.max_send_sge = 1,
			.max_recv_sge = 1,
		},
		.sq_sig_type = IB_SIGNAL_REQ_WR,
		.qp_type = IB_QPT_RC,
	};
	struct fake_qp *qp = kzalloc_obj(*qp);

	if (!qp)
		return NULL;

	qp->pd = ib_alloc_pd(device, 0);
	if (IS_ERR(qp->pd))
		goto free;
	qp->cq = ib_alloc_cq(device, qp, 2 * FAKE_SLOTS + 2, 0, IB_POLL_WORKQUEUE);
	if (IS_ERR(qp->cq))
		goto free_pd;
	attr.send_cq = qp->cq;
	attr.recv_cq = qp->cq;
	qp->qp = ib_create_qp(qp->pd, &attr);
	if (IS_ERR(qp->qp))
		goto free_cq;
	return qp;

free_cq:
	ib_free_cq(qp->cq);
free_pd:
	ib_dealloc_pd(qp->pd);
free:
	kfree(qp);
	return NULL;
}

static int start_receiving(struct fake_qp *qp, struct net_device *vlan)
{
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_RTR,
		.path_mtu = IB_MTU_1024,
		.dest_qp_num = CONTEXT(qp, remote_qpn),
		.rq_psn = CONTEXT(qp, next_rcv_psn),
		.min_rnr_timer = 12,
		.ah_attr = { .type = RDMA_AH_ATTR_TYPE_ROCE, .port_num = 1 },
	};
	const struct ib_gid_attr *source;
	union ib_gid ours, hosts;
	int err;

	memcpy(&ours, CONTEXT_AT(qp, fpga_ip), sizeof(ours));
	memcpy(&hosts, CONTEXT_AT(qp, remote_ip), sizeof(hosts));
	memcpy(attr.ah_attr.roce.dmac, CONTEXT_AT(qp, remote_mac_47_32), ETH_ALEN);
	source = rdma_find_gid_by_port(qp->pd->device, &ours, IB_GID_TYPE_ROCE_UDP_ENCAP, 1, vlan);
	if (IS_ERR(source))
		return PTR_ERR(source);

	rdma_move_grh_sgid_attr(&attr.ah_attr, &hosts, 0, 64, CONTEXT(qp, traffic_class), source);
	err = ib_modify_qp(qp->qp, &attr,
			   IB_QP_STATE | IB_QP_AV | IB_QP_PATH_MTU | IB_QP_DEST_QPN |
			   IB_QP_RQ_PSN | IB_QP_MAX_DEST_RD_ATOMIC | IB_QP_MIN_RNR_TIMER);
	rdma_destroy_ah_attr(&attr.ah_attr);
	return err;
}

int fake_qp_activate(struct fake_qp *qp, struct net_device *vlan)
{
	struct ib_qp_attr attr = { .qp_state = IB_QPS_INIT, .port_num = 1 };
	int err;

	err = ib_modify_qp(qp->qp, &attr,
			   IB_QP_STATE | IB_QP_PKEY_INDEX | IB_QP_PORT | IB_QP_ACCESS_FLAGS);
	for (int i = 0; i < FAKE_SLOTS && !err; i++) {
		struct fake_slot *slot = &qp->slots[i];

		/* On rxe a mapping cannot fail, and needs no undoing. */
		slot->sge.addr = ib_dma_map_single(qp->pd->device, slot->bytes, FAKE_MESSAGE_SIZE,
						   DMA_BIDIRECTIONAL);
		slot->sge.lkey = qp->pd->local_dma_lkey;
		err = receive_into(qp, slot);
	}
	if (!err)
		err = start_receiving(qp, vlan);
	if (err)
		return err;

	attr.qp_state = IB_QPS_RTS;
	attr.timeout = 16;
	attr.retry_cnt = CONTEXT(qp, retry_count);
	attr.rnr_retry = CONTEXT(qp, rnr_retry);
	attr.sq_psn = CONTEXT(qp, next_send_psn);
	return ib_modify_qp(qp->qp, &attr,
			    IB_QP_STATE | IB_QP_TIMEOUT | IB_QP_RETRY_CNT | IB_QP_RNR_RETRY |
			    IB_QP_SQ_PSN | IB_QP_MAX_QP_RD_ATOMIC);
}

void fake_qp_deactivate(struct fake_qp *qp)
{
	ib_drain_qp(qp->qp);
}

void fake_qp_destroy(struct fake_qp *qp)
{
	if (CONTEXT(qp, state) == MLX5_FPGA_QPC_STATE_ACTIVE)
		fake_qp_deactivate(qp);
	ib_destroy_qp(qp->qp);
	ib_free_cq(qp->cq);
	ib_dealloc_pd(qp->pd);
	kfree(qp);
}

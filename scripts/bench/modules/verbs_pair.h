/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What the modules on plain verbs share: their parameters, two connected queue
 * pairs of one device, and calling run() as they load.
 */
#ifndef VERBS_PAIR_H
#define VERBS_PAIR_H

#include <linux/delay.h>
#include <linux/module.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>

#define PORT 1
#define WORDS 8
#define MESSAGE_SIZE (WORDS * sizeof(u64))
#define SEND_DEPTH 128
#define RECV_DEPTH 512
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
MODULE_PARM_DESC(verify, "Check the contents of what arrives");

struct end {
	struct ib_cq *cq;
	struct ib_qp *qp;
};

static struct ib_device *chosen;

static int run(struct ib_device *dev);

/* `context` is for its completion handlers. */
static int create_end(struct ib_pd *pd, void *context, struct end *end, int vector)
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
	struct ib_qp_attr attr = {
		.qp_state = IB_QPS_INIT,
		.port_num = PORT,
		.qp_access_flags = IB_ACCESS_REMOTE_WRITE,
	};
	struct ib_cq *cq;
	struct ib_qp *qp;

	cq = ib_alloc_cq(pd->device, context, SEND_DEPTH + RECV_DEPTH + 2,
			 vector % pd->device->num_comp_vectors,
			 workqueue ? IB_POLL_WORKQUEUE : IB_POLL_SOFTIRQ);
	if (IS_ERR(cq))
		return PTR_ERR(cq);
	end->cq = cq;

	init.send_cq = cq;
	init.recv_cq = cq;
	qp = ib_create_qp(pd, &init);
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

/* The reference makes the device's removal wait for the run. */
static int choose(struct ib_device *dev)
{
	if (device && !strcmp(dev_name(&dev->dev), device) && ib_device_try_get(dev) &&
	    cmpxchg(&chosen, NULL, dev))
		ib_device_put(dev);
	return -EOPNOTSUPP;
}

static struct ib_client client = { .name = KBUILD_MODNAME, .add = choose };

static int __init verbs_pair_init(void)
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
module_init(verbs_pair_init);

static void __exit verbs_pair_exit(void)
{
}
module_exit(verbs_pair_exit);

#endif

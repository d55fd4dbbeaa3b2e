/* SPDX-License-Identifier: GPL-2.0 */
/* The fake FPGA's queue pairs, which are real ones on rxe. */

#ifndef FERRY_MLX5_FAKE_QP_H
#define FERRY_MLX5_FAKE_QP_H

#include <linux/mlx5/driver.h>
#include <rdma/ib_verbs.h>

#define FAKE_MESSAGE_SIZE 2048
#define FAKE_SLOTS 4

/* A buffer that receives a message and then sends the answer. */
struct fake_slot {
	struct ib_cqe cqe;
	struct ib_sge sge;
	u8 bytes[FAKE_MESSAGE_SIZE];
};

struct fake_qp {
	u32 context[MLX5_ST_SZ_DW(fpga_qpc)];
	struct ib_pd *pd;
	struct ib_cq *cq;
	struct ib_qp *qp;
	struct fake_slot slots[FAKE_SLOTS];
	/* Those of the messages that it has answered. */
	atomic_t packets;
	bool has_heard_host;
};

/* Returns NULL on failure. */
struct fake_qp *fake_qp_create(struct ib_device *device);
int fake_qp_activate(struct fake_qp *qp, struct net_device *vlan);
void fake_qp_deactivate(struct fake_qp *qp);
void fake_qp_destroy(struct fake_qp *qp);

#endif

/* SPDX-License-Identifier: GPL-2.0 */
/* One end of the veth pair between the host and the fake FPGA. */

#ifndef FERRY_MLX5_FAKE_WIRE_H
#define FERRY_MLX5_FAKE_WIRE_H

#include <rdma/ib_verbs.h>

struct fake_end {
	struct net_device *vlan;
	struct ib_device *device;
	union ib_gid gid;
	int objects_at_start;
};

/* Whether or not this fails, fake_end_put() must follow. */
int fake_end_get(struct fake_end *end, const char *side, u32 card);
void fake_end_put(struct fake_end *end);
/* Returns when the GID table has followed. */
int fake_end_set_vlan(struct fake_end *end, bool up);
int fake_end_objects(const struct fake_end *end);
/* One that does not exist counts as failed. */
enum ib_qp_state fake_qp_state(struct ib_device *device, u32 qpn);

#endif

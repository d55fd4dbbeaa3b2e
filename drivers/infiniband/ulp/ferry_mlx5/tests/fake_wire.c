// SPDX-License-Identifier: GPL-2.0

#include <linux/if_vlan.h>
#include <linux/iopoll.h>
#include <linux/rtnetlink.h>
#include <net/addrconf.h>
#include <rdma/ib_cache.h>

#include "fake_wire.h"

static bool has_gid(const struct fake_end *end)
{
	const struct ib_gid_attr *entry;

	entry = rdma_find_gid_by_port(end->device, &end->gid, IB_GID_TYPE_ROCE_UDP_ENCAP, 1,
				      end->vlan);
	if (IS_ERR(entry))
		return false;
	rdma_put_gid_attr(entry);
	return true;
}

int fake_end_set_vlan(struct fake_end *end, bool up)
{
	bool listed;
	int err = 0;

	rtnl_lock();
	if (up)
		err = dev_open(end->vlan, NULL);
	else
		dev_close(end->vlan);
	rtnl_unlock();
	return err ?: read_poll_timeout(has_gid, listed, listed == up, 10 * USEC_PER_MSEC,
					20 * USEC_PER_SEC, false, end);
}

int fake_end_objects(const struct fake_end *end)
{
	if (!end->device)
		return 0;
	return rdma_restrack_count(end->device, RDMA_RESTRACK_QP, true) +
	       rdma_restrack_count(end->device, RDMA_RESTRACK_CQ, true) +
	       rdma_restrack_count(end->device, RDMA_RESTRACK_PD, true) - end->objects_at_start;
}

enum ib_qp_state fake_qp_state(struct ib_device *device, u32 qpn)
{
	struct rdma_restrack_entry *entry = rdma_restrack_get_byid(device, RDMA_RESTRACK_QP, qpn);
	struct ib_qp_init_attr init;
	struct ib_qp_attr attr;
	int err;

	if (IS_ERR(entry))
		return IB_QPS_ERR;
	err = ib_query_qp(container_of(entry, struct ib_qp, res), &attr, IB_QP_STATE, &init);
	rdma_restrack_put(entry);
	return err ? IB_QPS_ERR : attr.qp_state;
}

int fake_end_get(struct fake_end *end, const char *side, u32 card)
{
	char name[IFNAMSIZ];

	snprintf(name, sizeof(name), "%s%u.0", side, card);
	end->vlan = dev_get_by_name(&init_net, name);
	if (!end->vlan || !is_vlan_dev(end->vlan) || vlan_dev_vlan_id(end->vlan) != 0)
		return -ENODEV;
	end->device = ib_device_get_by_netdev(vlan_dev_real_dev(end->vlan), RDMA_DRIVER_RXE);
	if (!end->device)
		return -ENODEV;

	end->gid.raw[0] = 0xfe;
	end->gid.raw[1] = 0x80;
	addrconf_addr_eui48(&end->gid.raw[8], end->vlan->dev_addr);
	end->objects_at_start = fake_end_objects(end);
	return fake_end_set_vlan(end, true);
}

void fake_end_put(struct fake_end *end)
{
	if (end->device)
		ib_device_put(end->device);
	dev_put(end->vlan);
}

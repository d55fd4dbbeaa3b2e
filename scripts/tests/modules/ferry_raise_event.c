// SPDX-License-Identifier: GPL-2.0
/* Raises the events that rxe never does, as a provider would. */

#include <linux/module.h>
#include <rdma/ib_verbs.h>

static int raise_on_qp(struct ib_event *event, u32 qpn)
{
	struct rdma_restrack_entry *entry;
	struct ib_qp *qp;

	entry = rdma_restrack_get_byid(event->device, RDMA_RESTRACK_QP, qpn);
	if (IS_ERR(entry))
		return PTR_ERR(entry);
	qp = container_of(entry, struct ib_qp, res);
	event->element.qp = qp;
	/* Some providers are in a hard interrupt. */
	scoped_guard(irqsave)
		qp->event_handler(event, qp->qp_context);
	rdma_restrack_put(entry);
	return 0;
}

static int raise(const char *text, const struct kernel_param *parameter)
{
	struct net_device *interface;
	struct ib_event event = {};
	char name[IFNAMSIZ];
	int err = 0;
	u32 qpn;

	if (sscanf(text, "%15s %u %u", name, &qpn, &event.event) != 3)
		return -EINVAL;
	interface = dev_get_by_name(&init_net, name);
	if (!interface)
		return -ENODEV;
	event.device = ib_device_get_by_netdev(interface, RDMA_DRIVER_RXE);
	dev_put(interface);
	if (!event.device)
		return -ENODEV;

	if (qpn) {
		err = raise_on_qp(&event, qpn);
	} else {
		event.element.port_num = 1;
		ib_dispatch_event(&event);
	}
	ib_device_put(event.device);
	return err;
}

static const struct kernel_param_ops raise_ops = { .set = raise };
module_param_cb(event, &raise_ops, NULL, 0200);
MODULE_PARM_DESC(event, "An interface, a queue pair or 0 for the port, and an ib_event_type");

MODULE_DESCRIPTION("Raises events of an RDMA device, for Ferry's tests");
MODULE_LICENSE("GPL");

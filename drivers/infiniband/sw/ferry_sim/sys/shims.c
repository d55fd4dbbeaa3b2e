// SPDX-License-Identifier: GPL-2.0
/*
 * Inline functions and macros, as functions that Rust can call.
 */

#include <linux/dma-direct.h>
#include <linux/etherdevice.h>
#include <linux/rtnetlink.h>
#include <linux/swiotlb.h>
#include <net/addrconf.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_umem.h>

#include "shims.h"

void ferry_sim_init_irq_work(struct irq_work *work, void (*run)(struct irq_work *))
{
	*work = IRQ_WORK_INIT(run);
}

void ferry_sim_init_timer(struct timer_list *timer, void (*run)(struct timer_list *))
{
	timer_setup(timer, run, 0);
}

void ferry_sim_start_timer(struct timer_list *timer, unsigned int milliseconds)
{
	mod_timer(timer, jiffies + msecs_to_jiffies(milliseconds));
}

int ferry_sim_enable_dma(struct device *dev, struct device_dma_parameters *parameters)
{
	dev->dma_parms = parameters;
	dma_set_max_seg_size(dev, UINT_MAX);
	return dma_coerce_mask_and_coherent(dev, DMA_BIT_MASK(64));
}

static bool ferry_sim_reaches(struct device *dev, phys_addr_t address)
{
	if (is_swiotlb_force_bounce(dev))
		return swiotlb_find_pool(dev, address);
	/* User memory that was never written is the zero page. */
	if (is_zero_pfn(PHYS_PFN(address)))
		return true;
	return pfn_valid(PHYS_PFN(address)) && !PageReserved(phys_to_page(address));
}

/* NULL unless a mapping could have yielded the range. */
void *ferry_sim_dma_to_virt(struct device *dev, u64 address, size_t len)
{
	phys_addr_t first = dma_to_phys(dev, address), last = first + len - 1;

	if (last < first || !ferry_sim_reaches(dev, first) || !ferry_sim_reaches(dev, last))
		return NULL;
	return phys_to_virt(first);
}

static netdev_tx_t ferry_sim_discard(struct sk_buff *skb, struct net_device *dev)
{
	dev_kfree_skb_any(skb);
	return NETDEV_TX_OK;
}

static const struct net_device_ops ferry_sim_netdev_ops = {
	.ndo_start_xmit = ferry_sim_discard,
};

/* An interface with no cable, which only gives a port its addresses. */
struct net_device *ferry_sim_alloc_netdev(const char *name)
{
	struct net_device *dev = alloc_netdev(0, name, NET_NAME_PREDICTABLE, ether_setup);

	if (!dev)
		return NULL;
	dev->netdev_ops = &ferry_sim_netdev_ops;
	dev->flags |= IFF_NOARP;
	dev->priv_flags |= IFF_NO_QUEUE;
	dev->netns_immutable = true;
	dev->max_mtu = 9000;
	dev->mtu = dev->max_mtu;
	eth_hw_addr_random(dev);
	return dev;
}

const u8 *ferry_sim_netdev_mac(const struct net_device *dev)
{
	return dev->dev_addr;
}

void ferry_sim_netdev_guid(const struct net_device *dev, __be64 *guid)
{
	addrconf_addr_eui48((u8 *)guid, dev->dev_addr);
}

enum ib_mtu ferry_sim_netdev_mtu(const struct net_device *dev)
{
	return iboe_get_mtu(READ_ONCE(dev->mtu));
}

/* The port of a bond's member is as good as the bond. */
enum ib_port_state ferry_sim_netdev_state(struct net_device *dev)
{
	return netif_is_lag_port(dev) ? IB_PORT_ACTIVE : ib_get_curr_port_state(dev);
}

void ferry_sim_set_link(struct ib_device *device, struct net_device *dev, bool carrier, bool bonded)
{
	rtnl_lock();
	dev->flags = (dev->flags & ~IFF_SLAVE) | (bonded ? IFF_SLAVE : 0);
	dev->priv_flags = (dev->priv_flags & ~IFF_BONDING) | (bonded ? IFF_BONDING : 0);
	if (carrier)
		netif_carrier_on(dev);
	else
		netif_carrier_off(dev);
	rtnl_unlock();
	/* The core would tell of it too, but up to a second later. It tells only once. */
	if (!bonded)
		ib_dispatch_port_state_event(device, dev);
}

bool ferry_sim_may_sleep(void)
{
	return in_task() && !irqs_disabled() && !softirq_count();
}

void *ferry_sim_pin(struct ib_device *device, u64 start, u64 len, int rights)
{
	return ib_umem_get_va(device, start, len, rights);
}

size_t ferry_sim_count_pages(void *memory)
{
	return ib_umem_num_pages(memory);
}

void ferry_sim_list_pages(void *memory, u64 *pages, size_t count)
{
	struct ib_umem *umem = memory;
	struct sg_dma_page_iter page;

	for_each_sgtable_dma_page(&umem->sgt_append.sgt, &page, 0) {
		if (!count--)
			break;
		*pages++ = sg_page_iter_dma_address(&page);
	}
}

void ferry_sim_unpin(void *memory)
{
	ib_umem_release(memory);
}

struct ib_device *ferry_sim_alloc_device(size_t size)
{
	return _ib_alloc_device(size, &init_net);
}

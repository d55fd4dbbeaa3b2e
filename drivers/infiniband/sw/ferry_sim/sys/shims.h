/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The input of bindgen: the headers that the adapter binds, and a real function
 * for each inline function or macro that it calls.
 */
#ifndef FERRY_SIM_SHIMS_H
#define FERRY_SIM_SHIMS_H

#include <linux/irq_work.h>
#include <linux/timer.h>
#include <linux/uaccess.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_verbs.h>
#include <rdma/iw_cm.h>

void ferry_sim_init_irq_work(struct irq_work *work, void (*run)(struct irq_work *));
void ferry_sim_init_timer(struct timer_list *timer, void (*run)(struct timer_list *));
void ferry_sim_start_timer(struct timer_list *timer, unsigned int milliseconds);

int ferry_sim_enable_dma(struct device *dev, struct device_dma_parameters *parameters);
void *ferry_sim_dma_to_virt(struct device *dev, u64 address, size_t len);

struct net_device *ferry_sim_alloc_netdev(const char *name);
const u8 *ferry_sim_netdev_mac(const struct net_device *dev);
void ferry_sim_netdev_guid(const struct net_device *dev, __be64 *guid);
enum ib_mtu ferry_sim_netdev_mtu(const struct net_device *dev);
enum ib_port_state ferry_sim_netdev_state(struct net_device *dev);
void ferry_sim_set_link(struct ib_device *device, struct net_device *dev, bool carrier,
			bool bonded);

bool ferry_sim_may_sleep(void);

void *ferry_sim_pin(struct ib_device *device, u64 start, u64 len, int rights);
size_t ferry_sim_count_pages(void *memory);
void ferry_sim_list_pages(void *memory, u64 *pages, size_t count);
void ferry_sim_unpin(void *memory);

struct ib_device *ferry_sim_alloc_device(size_t size);

#endif /* FERRY_SIM_SHIMS_H */

// SPDX-License-Identifier: GPL-2.0
/*
 * Inline functions and macros, as functions that Rust can call.
 */

#include <linux/anon_inodes.h>
#include <linux/dma-map-ops.h>
#include <linux/nsproxy.h>
#include <linux/sched/mm.h>
#include <rdma/ib_umem.h>

#include "shims.h"

MODULE_IMPORT_NS("DMA_BUF");

/* In the kernel's tree, the kernel's version stands for it. */
#ifdef FERRY_RELEASE
MODULE_VERSION(FERRY_RELEASE);
#endif

void ferry_shim_tasklet_schedule(struct tasklet_struct *tasklet)
{
	tasklet_schedule(tasklet);
}

struct workqueue_struct *ferry_shim_alloc_unbound_workqueue(const char *name, bool reclaim)
{
	return alloc_workqueue("%s", WQ_UNBOUND | (reclaim ? WQ_MEM_RECLAIM : 0), 0, name);
}

bool ferry_shim_try_module_get(struct module *module)
{
	return try_module_get(module);
}

void ferry_shim_module_put(struct module *module)
{
	module_put(module);
}

bool ferry_shim_within_module(unsigned long address, const struct module *module)
{
	return within_module(address, module);
}

void ferry_shim_module_name(struct module *module, char *name, size_t size)
{
	strscpy_pad(name, module_name(module), size);
}

void ferry_shim_get_pid(struct pid *pid)
{
	get_pid(pid);
}

void ferry_shim_process_name(char *name, size_t size)
{
	strscpy_pad(name, current->group_leader->comm, size);
}

uid_t ferry_shim_user_number(uid_t kernel_uid)
{
	return from_kuid_munged(current_user_ns(), KUIDT_INIT(kernel_uid));
}

struct task_struct *ferry_shim_kthread_create(int (*run)(void *), void *data, const char *name)
{
	return kthread_create(run, data, "%s", name);
}

struct file *ferry_shim_anon_inode_getfile(const char *name, const struct file_operations *fops,
					   void *data, int flags)
{
	return anon_inode_getfile_fmode(name, fops, data, flags, FMODE_STREAM | FMODE_NOWAIT);
}

void ferry_shim_allow_nowait(struct file *file)
{
	file->f_mode |= FMODE_NOWAIT;
}

bool ferry_shim_is_nowait(const struct kiocb *request)
{
	return request->ki_flags & IOCB_NOWAIT;
}

void ferry_shim_iov_iter_truncate(struct iov_iter *iter, size_t count)
{
	iov_iter_truncate(iter, count);
}

bool ferry_shim_pipe_is_full(const struct pipe_inode_info *pipe)
{
	return pipe_is_full(pipe);
}

int ferry_shim_restart_syscall(void)
{
	/* A worker of io_uring's has no system call to restart. */
	return current->flags & PF_IO_WORKER ? -EINTR : restart_syscall();
}

struct mem_cgroup *ferry_shim_get_current_memcg(void)
{
	return get_mem_cgroup_from_mm(current->mm);
}

void ferry_shim_get_memcg(struct mem_cgroup *memcg)
{
	mem_cgroup_tryget(memcg);
}

void ferry_shim_put_memcg(struct mem_cgroup *memcg)
{
	mem_cgroup_put(memcg);
}

struct mem_cgroup *ferry_shim_set_active_memcg(struct mem_cgroup *memcg)
{
	return set_active_memcg(memcg);
}

u64 ferry_shim_pinned_pages(struct mm_struct *mm)
{
	return atomic64_read(&mm->pinned_vm);
}

void ferry_shim_add_pinned_pages(struct mm_struct *mm, s64 pages)
{
	atomic64_add(pages, &mm->pinned_vm);
}

unsigned long ferry_shim_memlock_limit(void)
{
	return rlimit(RLIMIT_MEMLOCK);
}

bool ferry_shim_may_lock_memory(void)
{
	return capable(CAP_IPC_LOCK);
}

struct net *ferry_shim_init_net(void)
{
	return &init_net;
}

struct net *ferry_shim_current_net(void)
{
	return in_task() && current->nsproxy ? current->nsproxy->net_ns : NULL;
}

struct net *ferry_shim_get_net(struct net *net)
{
	return get_net(net);
}

void ferry_shim_put_net(struct net *net)
{
	put_net(net);
}

u64 ferry_shim_net_cookie(const struct net *net)
{
	return net->net_cookie;
}

bool ferry_shim_may_administer_net(const struct net *net)
{
	return ns_capable_noaudit(net->user_ns, CAP_NET_ADMIN);
}

struct net *ferry_shim_dev_net(const struct net_device *dev)
{
	return dev_net(dev);
}

int ferry_shim_dev_ifindex(const struct net_device *dev)
{
	return READ_ONCE(dev->ifindex);
}

enum ib_mtu ferry_shim_dev_roce_mtu(const struct net_device *dev)
{
	return iboe_get_mtu(READ_ONCE(dev->mtu));
}

enum ib_mtu ferry_shim_path_mtu(const struct rdma_cm_id *id)
{
	return id->route.path_rec ? id->route.path_rec->mtu : IB_MTU_256;
}

enum ib_port_state ferry_shim_dev_port_state(struct net_device *dev)
{
	return ib_get_curr_port_state(dev);
}

bool ferry_shim_dev_is_bonded(const struct net_device *dev)
{
	return netif_is_lag_port(dev);
}

void ferry_shim_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

enum rdma_driver_id ferry_shim_driver_id(const struct ib_device *device)
{
	return device->ops.driver_id;
}

bool ferry_shim_protocol_ib(const struct ib_device *device, u32 port)
{
	return rdma_protocol_ib(device, port);
}

bool ferry_shim_protocol_roce(const struct ib_device *device, u32 port)
{
	return rdma_protocol_roce(device, port);
}

bool ferry_shim_protocol_iwarp(const struct ib_device *device, u32 port)
{
	return rdma_protocol_iwarp(device, port);
}

bool ferry_shim_is_port_valid(const struct ib_device *device, u32 port)
{
	return rdma_is_port_valid(device, port);
}

bool ferry_shim_is_grh_required(const struct ib_device *device, u32 port)
{
	return rdma_is_grh_required(device, port);
}

enum rdma_ah_attr_type ferry_shim_ah_find_type(struct ib_device *device, u32 port)
{
	return rdma_ah_find_type(device, port);
}

struct ib_pd *ferry_shim_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

int ferry_shim_pd_users(const struct ib_pd *pd)
{
	return atomic_read(&pd->usecnt);
}

struct ib_cq *ferry_shim_create_cq(struct ib_device *device, ib_comp_handler on_completion,
				   void (*on_event)(struct ib_event *, void *), void *context,
				   const struct ib_cq_init_attr *attr)
{
	return ib_create_cq(device, on_completion, on_event, context, attr);
}

int ferry_shim_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc)
{
	return ib_poll_cq(cq, count, wc);
}

int ferry_shim_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	return ib_req_notify_cq(cq, flags);
}

struct ib_qp *ferry_shim_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *attr)
{
	return ib_create_qp(pd, attr);
}

void ferry_shim_name_qp(struct ib_qp *qp)
{
	WRITE_ONCE(qp->res.kern_name, KBUILD_MODNAME);
}

int ferry_shim_destroy_qp(struct ib_qp *qp)
{
	return ib_destroy_qp(qp);
}

int ferry_shim_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			 const struct ib_send_wr **bad)
{
	return ib_post_send(qp, wr, bad);
}

int ferry_shim_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
			 const struct ib_recv_wr **bad)
{
	return ib_post_recv(qp, wr, bad);
}

int ferry_shim_dereg_mr(struct ib_mr *mr)
{
	return ib_dereg_mr(mr);
}

void ferry_shim_update_key(struct ib_mr *mr, u8 key)
{
	ib_update_fast_reg_key(mr, key);
}

void ferry_shim_sg_set_dma(struct scatterlist *sg, u64 address, unsigned int length)
{
	sg_dma_address(sg) = address;
	sg_dma_len(sg) = length;
}

void ferry_shim_sg_mark_end(struct scatterlist *sg)
{
	sg_mark_end(sg);
}

struct rdma_cm_id *ferry_shim_create_id(struct net *net, rdma_cm_event_handler handler,
					void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

u64 ferry_shim_dma_map(struct ib_device *device, void *memory, size_t size,
		       enum dma_data_direction direction)
{
	return ib_dma_map_single(device, memory, size, direction);
}

int ferry_shim_dma_mapping_error(struct ib_device *device, u64 address)
{
	return ib_dma_mapping_error(device, address);
}

bool ferry_shim_dma_need_sync(struct ib_device *device, u64 address)
{
	return !ib_uses_virt_dma(device) && dma_need_sync(device->dma_device, address);
}

void ferry_shim_dma_unmap_without_sync(struct ib_device *device, u64 address, size_t size,
				       enum dma_data_direction direction)
{
	/* ib_dma_unmap_single() has no variant that takes attributes. */
	if (!ib_uses_virt_dma(device))
		dma_unmap_single_attrs(device->dma_device, address, size, direction,
				       DMA_ATTR_SKIP_CPU_SYNC);
}

void ferry_shim_dma_sync_for_cpu(struct ib_device *device, u64 address, size_t size,
				 enum dma_data_direction direction)
{
	ib_dma_sync_single_for_cpu(device, address, size, direction);
}

void ferry_shim_dma_sync_for_device(struct ib_device *device, u64 address, size_t size,
				    enum dma_data_direction direction)
{
	ib_dma_sync_single_for_device(device, address, size, direction);
}

unsigned int ferry_shim_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void ferry_shim_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

bool ferry_shim_softirqs_can_run(void)
{
	return !irqs_disabled() && !in_hardirq();
}

void ferry_shim_local_bh_disable(void)
{
	local_bh_disable();
}

void ferry_shim_local_bh_enable(void)
{
	local_bh_enable();
}

void ferry_shim_init_waitqueue_head(struct wait_queue_head *head)
{
	init_waitqueue_head(head);
}

bool ferry_shim_fatal_signal_pending(struct task_struct *task)
{
	return fatal_signal_pending(task);
}

bool ferry_shim_wq_has_sleeper(struct wait_queue_head *head)
{
	return wq_has_sleeper(head);
}

void ferry_shim_wake_up_all(struct wait_queue_head *head)
{
	wake_up_all(head);
}

void ferry_shim_wake_up_all_poll(struct wait_queue_head *head, u32 events)
{
	__wake_up(head, TASK_NORMAL, 0, poll_to_key(events));
}

void ferry_shim_move_first_waiter_last(struct wait_queue_head *head)
{
	guard(spinlock_irqsave)(&head->lock);
	list_rotate_left(&head->head);
}

int ferry_shim_register_module_notifier(struct notifier_block *block)
{
	return register_module_notifier(block);
}

void ferry_shim_unregister_module_notifier(struct notifier_block *block)
{
	unregister_module_notifier(block);
}

struct device *ferry_shim_device_parent(struct ib_device *device)
{
	return device->dev.parent;
}

int ferry_shim_on_deletion(struct ib_device *device, void (*action)(void *))
{
	return devm_add_action(&device->dev, action, NULL);
}

bool ferry_shim_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

void ferry_shim_sg_set_page(struct scatterlist *sg, struct page *page, u32 len, u32 offset)
{
	sg_set_page(sg, page, len, offset);
}

struct scatterlist *ferry_shim_sg_next(struct scatterlist *sg)
{
	return sg_next(sg);
}

unsigned int ferry_shim_sg_dma_len(struct scatterlist *sg)
{
	return sg_dma_len(sg);
}

void ferry_shim_sg_hold_page(struct scatterlist *sg, unsigned long index)
{
	get_page_unless_zero(compound_head(sg_page(sg) + index));
}

int ferry_shim_dma_map_sg(struct ib_device *device, struct scatterlist *sg, int entries,
			  enum dma_data_direction direction)
{
	return ib_dma_map_sg(device, sg, entries, direction);
}

void ferry_shim_dma_unmap_sg(struct ib_device *device, struct scatterlist *sg, int entries,
			     enum dma_data_direction direction)
{
	ib_dma_unmap_sg(device, sg, entries, direction);
}

enum req_op ferry_shim_bio_op(const struct bio *bio)
{
	return bio_op(bio);
}

bool ferry_shim_bio_has_data(struct bio *bio)
{
	return bio_has_data(bio);
}

void ferry_shim_bio_iter_iovec(const struct bio *bio, const struct bvec_iter *iter,
			       struct bio_vec *part)
{
	*part = bio_iter_iovec(bio, *iter);
}

void ferry_shim_bio_advance_iter(const struct bio *bio, struct bvec_iter *iter, u32 bytes)
{
	bio_advance_iter_single(bio, iter, bytes);
}

size_t ferry_shim_dma_max_mapping(struct ib_device *device)
{
	return ib_uses_virt_dma(device) ? SIZE_MAX : dma_max_mapping_size(device->dma_device);
}

bool ferry_shim_dma_is_coherent(struct ib_device *device)
{
	return ib_uses_virt_dma(device) || dev_is_dma_coherent(device->dma_device);
}

struct ib_umem *ferry_shim_umem_get(struct ib_device *device, unsigned long start, size_t len,
				    int access)
{
	return ib_umem_get_va(device, start, len, access);
}

void *ferry_shim_vmalloc_to_linear(const void *address)
{
	return page_address(vmalloc_to_page(address));
}

struct sg_table *ferry_shim_umem_table(struct ib_umem *umem)
{
	return &umem->sgt_append.sgt;
}

void ferry_shim_umem_release(struct ib_umem *umem)
{
	ib_umem_release(umem);
}

/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The input of bindgen: the headers that Ferry binds, and a real function for
 * each inline function or macro that it calls.
 */
#ifndef FERRY_SHIMS_H
#define FERRY_SHIMS_H

#include <asm/ioctls.h>
#include <linux/bio.h>
#include <linux/interrupt.h>
#include <linux/kthread.h>
#include <linux/memcontrol.h>
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/pipe_fs_i.h>
#include <linux/sched/stat.h>
#include <linux/splice.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_cm.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

#include "events.h"

struct ib_umem;

/* On some architectures it is an expression that bindgen cannot evaluate. */
static const unsigned int FERRY_FIONREAD = FIONREAD;

void ferry_shim_tasklet_schedule(struct tasklet_struct *tasklet);
struct workqueue_struct *ferry_shim_alloc_unbound_workqueue(const char *name, bool reclaim);
bool ferry_shim_try_module_get(struct module *module);
void ferry_shim_module_put(struct module *module);
bool ferry_shim_within_module(unsigned long address, const struct module *module);
void ferry_shim_module_name(struct module *module, char *name, size_t size);
void ferry_shim_get_pid(struct pid *pid);
void ferry_shim_process_name(char *name, size_t size);
uid_t ferry_shim_user_number(uid_t kernel_uid);
struct task_struct *ferry_shim_kthread_create(int (*run)(void *), void *data, const char *name);
struct file *ferry_shim_anon_inode_getfile(const char *name, const struct file_operations *fops,
					   void *data, int flags);
void ferry_shim_allow_nowait(struct file *file);
bool ferry_shim_is_nowait(const struct kiocb *request);
void ferry_shim_iov_iter_truncate(struct iov_iter *iter, size_t count);
bool ferry_shim_pipe_is_full(const struct pipe_inode_info *pipe);
int ferry_shim_restart_syscall(void);
bool ferry_shim_fatal_signal_pending(struct task_struct *task);

struct mem_cgroup *ferry_shim_get_current_memcg(void);
void ferry_shim_get_memcg(struct mem_cgroup *memcg);
void ferry_shim_put_memcg(struct mem_cgroup *memcg);
struct mem_cgroup *ferry_shim_set_active_memcg(struct mem_cgroup *memcg);

u64 ferry_shim_pinned_pages(struct mm_struct *mm);
void ferry_shim_add_pinned_pages(struct mm_struct *mm, s64 pages);
unsigned long ferry_shim_memlock_limit(void);
bool ferry_shim_may_lock_memory(void);

struct net *ferry_shim_init_net(void);
struct net *ferry_shim_current_net(void);
struct net *ferry_shim_get_net(struct net *net);
void ferry_shim_put_net(struct net *net);
u64 ferry_shim_net_cookie(const struct net *net);
bool ferry_shim_may_administer_net(const struct net *net);
struct net *ferry_shim_dev_net(const struct net_device *dev);
int ferry_shim_dev_ifindex(const struct net_device *dev);
enum ib_mtu ferry_shim_dev_roce_mtu(const struct net_device *dev);
enum ib_mtu ferry_shim_path_mtu(const struct rdma_cm_id *id);
enum ib_port_state ferry_shim_dev_port_state(struct net_device *dev);
bool ferry_shim_dev_is_bonded(const struct net_device *dev);
void ferry_shim_dev_put(struct net_device *dev);

enum rdma_driver_id ferry_shim_driver_id(const struct ib_device *device);
bool ferry_shim_protocol_ib(const struct ib_device *device, u32 port);
bool ferry_shim_protocol_roce(const struct ib_device *device, u32 port);
bool ferry_shim_protocol_iwarp(const struct ib_device *device, u32 port);
bool ferry_shim_is_port_valid(const struct ib_device *device, u32 port);
bool ferry_shim_is_grh_required(const struct ib_device *device, u32 port);
enum rdma_ah_attr_type ferry_shim_ah_find_type(struct ib_device *device, u32 port);

struct ib_pd *ferry_shim_alloc_pd(struct ib_device *device);
int ferry_shim_pd_users(const struct ib_pd *pd);

struct ib_cq *ferry_shim_create_cq(struct ib_device *device, ib_comp_handler on_completion,
				   void (*on_event)(struct ib_event *, void *), void *context,
				   const struct ib_cq_init_attr *attr);
int ferry_shim_poll_cq(struct ib_cq *cq, int count, struct ib_wc *wc);
int ferry_shim_req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags);

struct ib_qp *ferry_shim_create_qp(struct ib_pd *pd, struct ib_qp_init_attr *attr);
void ferry_shim_name_qp(struct ib_qp *qp);
int ferry_shim_destroy_qp(struct ib_qp *qp);
int ferry_shim_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
			 const struct ib_send_wr **bad);
int ferry_shim_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
			 const struct ib_recv_wr **bad);

int ferry_shim_dereg_mr(struct ib_mr *mr);
void ferry_shim_update_key(struct ib_mr *mr, u8 key);
void ferry_shim_sg_set_dma(struct scatterlist *sg, u64 address, unsigned int length);
void ferry_shim_sg_mark_end(struct scatterlist *sg);

struct rdma_cm_id *ferry_shim_create_id(struct net *net, rdma_cm_event_handler handler,
					void *context);

/* Buffers are mapped in both directions. */
u64 ferry_shim_dma_map(struct ib_device *device, void *memory, size_t size,
		       enum dma_data_direction direction);
int ferry_shim_dma_mapping_error(struct ib_device *device, u64 address);
bool ferry_shim_dma_need_sync(struct ib_device *device, u64 address);
void ferry_shim_dma_unmap_without_sync(struct ib_device *device, u64 address, size_t size,
				       enum dma_data_direction direction);
void ferry_shim_dma_sync_for_cpu(struct ib_device *device, u64 address, size_t size,
				 enum dma_data_direction direction);
void ferry_shim_dma_sync_for_device(struct ib_device *device, u64 address, size_t size,
				    enum dma_data_direction direction);

unsigned int ferry_shim_memalloc_noio_save(void);
void ferry_shim_memalloc_noio_restore(unsigned int flags);
bool ferry_shim_softirqs_can_run(void);
void ferry_shim_local_bh_disable(void);
void ferry_shim_local_bh_enable(void);
void ferry_shim_init_waitqueue_head(struct wait_queue_head *head);
bool ferry_shim_wq_has_sleeper(struct wait_queue_head *head);
void ferry_shim_wake_up_all(struct wait_queue_head *head);
void ferry_shim_wake_up_all_poll(struct wait_queue_head *head, u32 events);
void ferry_shim_move_first_waiter_last(struct wait_queue_head *head);
int ferry_shim_register_module_notifier(struct notifier_block *block);
void ferry_shim_unregister_module_notifier(struct notifier_block *block);
struct device *ferry_shim_device_parent(struct ib_device *device);
int ferry_shim_on_deletion(struct ib_device *device, void (*action)(void *));
bool ferry_shim_device_try_get(struct ib_device *device);

void ferry_shim_sg_set_page(struct scatterlist *sg, struct page *page, u32 len, u32 offset);
struct scatterlist *ferry_shim_sg_next(struct scatterlist *sg);
unsigned int ferry_shim_sg_dma_len(struct scatterlist *sg);
void ferry_shim_sg_hold_page(struct scatterlist *sg, unsigned long index);
int ferry_shim_dma_map_sg(struct ib_device *device, struct scatterlist *sg, int entries,
			  enum dma_data_direction direction);
void ferry_shim_dma_unmap_sg(struct ib_device *device, struct scatterlist *sg, int entries,
			     enum dma_data_direction direction);

enum req_op ferry_shim_bio_op(const struct bio *bio);
bool ferry_shim_bio_has_data(struct bio *bio);
void ferry_shim_bio_iter_iovec(const struct bio *bio, const struct bvec_iter *iter,
			       struct bio_vec *part);
void ferry_shim_bio_advance_iter(const struct bio *bio, struct bvec_iter *iter, u32 bytes);

size_t ferry_shim_dma_max_mapping(struct ib_device *device);
bool ferry_shim_dma_is_coherent(struct ib_device *device);
struct ib_umem *ferry_shim_umem_get(struct ib_device *device, unsigned long start, size_t len,
				    int access);
struct sg_table *ferry_shim_umem_table(struct ib_umem *umem);
void ferry_shim_umem_release(struct ib_umem *umem);
void *ferry_shim_vmalloc_to_linear(const void *address);

#endif /* FERRY_SHIMS_H */

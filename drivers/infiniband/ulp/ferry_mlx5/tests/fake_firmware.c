// SPDX-License-Identifier: GPL-2.0
/* The firmware's commands for FPGA queue pairs, and the ways in which they can go wrong. */

#include <linux/module.h>
#include <rdma/rdma_netlink.h>

#include "fake.h"
#include "fake_qp.h"
#include "fake_wire.h"

#define MAX_QPS 4
#define OPCODES (MLX5_CMD_OP_FPGA_QUERY_QP_COUNTERS - MLX5_CMD_OP_FPGA_CREATE_QP + 1)
#define QPC_SIZE MLX5_ST_SZ_BYTES(fpga_qpc)
#define MAILBOX_WORDS MLX5_ST_SZ_DW(fpga_create_qp_in)

struct ferry_mlx5_fake {
	/* Covers all that follows. */
	struct mutex lock;
	struct fake_end host, fpga;
	/* The host's device, until its removal is over. */
	struct ib_device *adapter;
	/* A queue pair's number is the one that rxe gave it. */
	struct fake_qp *qps[MAX_QPS];
	struct {
		enum ferry_mlx5_fake_fault fault;
		u32 times;
	} faults[OPCODES];
	/* A command that waits, unless its opcode is 0. */
	u32 late[MAILBOX_WORDS];
	struct ferry_mlx5_fake_view seen;
	int users_at_start;
};

/* Each command's handler returns its status. */
typedef u8 handler_t(struct ferry_mlx5_fake *fake, const void *in, void *out);

static struct fake_qp **find(struct ferry_mlx5_fake *fake, u32 qpn)
{
	for (int i = 0; i < MAX_QPS; i++)
		if (fake->qps[i] && fake->qps[i]->qp->qp_num == qpn)
			return &fake->qps[i];
	return NULL;
}

static u8 malformed(struct ferry_mlx5_fake *fake)
{
	fake->seen.malformed++;
	return MLX5_CMD_STAT_BAD_PARAM_ERR;
}

/* Whether every bit is as mlx5_core would set it, given the two values that vary. */
static bool is_expected(struct ferry_mlx5_fake *fake, const void *in)
{
	u32 expected[MAILBOX_WORDS] = {};
	void *qpc = MLX5_ADDR_OF(fpga_create_qp_in, expected, fpga_qpc);

	MLX5_SET(fpga_create_qp_in, expected, opcode, MLX5_CMD_OP_FPGA_CREATE_QP);
	MLX5_SET(fpga_qpc, qpc, qp_type, MLX5_GET(fpga_create_qp_in, in, fpga_qpc.qp_type));
	MLX5_SET(fpga_qpc, qpc, remote_qpn, MLX5_GET(fpga_create_qp_in, in, fpga_qpc.remote_qpn));
	MLX5_SET(fpga_qpc, qpc, ether_type, ETH_P_8021Q);
	MLX5_SET(fpga_qpc, qpc, next_rcv_psn, 1);
	MLX5_SET(fpga_qpc, qpc, pkey, 0xffff);
	MLX5_SET(fpga_qpc, qpc, rnr_retry, 7);
	MLX5_SET(fpga_qpc, qpc, retry_count, 7);
	memcpy(MLX5_ADDR_OF(fpga_qpc, qpc, remote_mac_47_32), fake->host.vlan->dev_addr, ETH_ALEN);
	memcpy(MLX5_ADDR_OF(fpga_qpc, qpc, remote_ip), &fake->host.gid, sizeof(union ib_gid));
	return !memcmp(in, expected, sizeof(expected));
}

static u8 create(struct ferry_mlx5_fake *fake, const void *in, void *out)
{
	struct fake_qp *qp;
	int place = 0;

	if (!is_expected(fake, in))
		return malformed(fake);
	while (place < MAX_QPS && fake->qps[place])
		place++;
	qp = place < MAX_QPS ? fake_qp_create(fake->fpga.device) : NULL;
	if (!qp)
		return MLX5_CMD_STAT_LIM_ERR;

	fake->qps[place] = qp;
	memcpy(qp->context, MLX5_ADDR_OF(fpga_create_qp_in, in, fpga_qpc), QPC_SIZE);
	memcpy(MLX5_ADDR_OF(fpga_qpc, qp->context, fpga_mac_47_32), fake->fpga.vlan->dev_addr,
	       ETH_ALEN);
	memcpy(MLX5_ADDR_OF(fpga_qpc, qp->context, fpga_ip), &fake->fpga.gid, sizeof(union ib_gid));
	fake->seen.host_qpn = MLX5_GET(fpga_qpc, qp->context, remote_qpn);
	MLX5_SET(fpga_create_qp_out, out, fpga_qpn, qp->qp->qp_num);
	memcpy(MLX5_ADDR_OF(fpga_create_qp_out, out, fpga_qpc), qp->context, QPC_SIZE);
	return MLX5_CMD_STAT_OK;
}

static bool is_active(const struct fake_qp *qp)
{
	return MLX5_GET(fpga_qpc, qp->context, state) == MLX5_FPGA_QPC_STATE_ACTIVE;
}

static u8 modify(struct ferry_mlx5_fake *fake, const void *in, void *out)
{
	struct fake_qp **qp = find(fake, MLX5_GET(fpga_modify_qp_in, in, fpga_qpn));
	u32 state = MLX5_GET(fpga_modify_qp_in, in, fpga_qpc.state);

	if (!qp || MLX5_GET(fpga_modify_qp_in, in, field_select) != BIT(0))
		return malformed(fake);

	if (state == MLX5_FPGA_QPC_STATE_ACTIVE && !is_active(*qp)) {
		if (fake_qp_activate(*qp, fake->fpga.vlan))
			return MLX5_CMD_STAT_INT_ERR;
	} else if (state == MLX5_FPGA_QPC_STATE_INIT && is_active(*qp)) {
		fake_qp_deactivate(*qp);
	} else {
		return malformed(fake);
	}
	MLX5_SET(fpga_qpc, (*qp)->context, state, state);
	return MLX5_CMD_STAT_OK;
}

static u8 query(struct ferry_mlx5_fake *fake, const void *in, void *out)
{
	struct fake_qp **qp = find(fake, MLX5_GET(fpga_query_qp_in, in, fpga_qpn));

	if (!qp)
		return MLX5_CMD_STAT_BAD_RES_ERR;
	memcpy(MLX5_ADDR_OF(fpga_query_qp_out, out, fpga_qpc), (*qp)->context, QPC_SIZE);
	return MLX5_CMD_STAT_OK;
}

static u8 counters(struct ferry_mlx5_fake *fake, const void *in, void *out)
{
	struct fake_qp **qp = find(fake, MLX5_GET(fpga_query_qp_counters_in, in, fpga_qpn));
	u64 packets;

	if (!qp)
		return malformed(fake);
	packets = atomic_read(&(*qp)->packets);
	if (MLX5_GET(fpga_query_qp_counters_in, in, clear))
		atomic_sub(packets, &(*qp)->packets);

	/* Only the first is a count. The others differ from it so that a mix-up shows. */
	MLX5_SET64(fpga_query_qp_counters_out, out, rx_send_packets, packets);
	MLX5_SET64(fpga_query_qp_counters_out, out, rx_ack_packets, packets + (1ULL << 32));
	MLX5_SET64(fpga_query_qp_counters_out, out, tx_ack_packets, packets + (2ULL << 32));
	MLX5_SET64(fpga_query_qp_counters_out, out, tx_send_packets, packets + (3ULL << 32));
	MLX5_SET64(fpga_query_qp_counters_out, out, rx_total_drop, packets + (4ULL << 32));
	return MLX5_CMD_STAT_OK;
}

/* A real FPGA would resend until it failed, and mlx5_core takes that for a fault of the adapter. */
static bool has_lost_host(struct ferry_mlx5_fake *fake, struct fake_qp *qp)
{
	enum ib_qp_state state = IB_QPS_ERR;

	if (fake->adapter)
		state = fake_qp_state(fake->adapter, MLX5_GET(fpga_qpc, qp->context, remote_qpn));
	return state == IB_QPS_ERR || (state == IB_QPS_RESET && READ_ONCE(qp->has_heard_host));
}

static u8 destroy(struct ferry_mlx5_fake *fake, const void *in, void *out)
{
	struct fake_qp **qp = find(fake, MLX5_GET(fpga_destroy_qp_in, in, fpga_qpn));

	if (!qp)
		return malformed(fake);
	fake->seen.destroyed_active += is_active(*qp);
	fake->seen.outlived_host += has_lost_host(fake, *qp);
	fake_qp_destroy(*qp);
	*qp = NULL;
	return MLX5_CMD_STAT_OK;
}

#define COMMAND(opcode, name, run)					\
	[MLX5_CMD_OP_FPGA_##opcode - MLX5_CMD_OP_FPGA_CREATE_QP] = {	\
		run, MLX5_ST_SZ_BYTES(fpga_##name##_in), MLX5_ST_SZ_BYTES(fpga_##name##_out) }

static const struct {
	handler_t *run;
	size_t in_size, out_size;
} commands[OPCODES] = {
	COMMAND(CREATE_QP, create_qp, create),
	COMMAND(MODIFY_QP, modify_qp, modify),
	COMMAND(QUERY_QP, query_qp, query),
	COMMAND(DESTROY_QP, destroy_qp, destroy),
	COMMAND(QUERY_QP_COUNTERS, query_qp_counters, counters),
};

/* Every command and every reply starts as those of a destroy do. */
static u32 command_of(const void *in)
{
	return MLX5_GET(fpga_destroy_qp_in, in, opcode) - MLX5_CMD_OP_FPGA_CREATE_QP;
}

/* Returns what mlx5_cmd_exec() does for @status. */
static int answer(void *out, u8 status)
{
	MLX5_SET(fpga_destroy_qp_out, out, status, status);
	switch (status) {
	case MLX5_CMD_STAT_OK:
		return 0;
	case MLX5_CMD_STAT_INT_ERR:
		return -EIO;
	case MLX5_CMD_STAT_LIM_ERR:
		return -ENOMEM;
	default:
		return -EINVAL;
	}
}

static int exec(struct ferry_mlx5_fake *fake, const void *in, void *out,
		enum ferry_mlx5_fake_fault fault)
{
	size_t out_size = commands[command_of(in)].out_size;
	size_t header = MLX5_BYTE_OFF(fpga_destroy_qp_out, reserved_at_40);
	int err;

	switch (fault) {
	case FAULT_REFUSED:
		return answer(out, MLX5_CMD_STAT_INT_ERR);
	case FAULT_LATE:
		memcpy(fake->late, in, commands[command_of(in)].in_size);
		return -ETIMEDOUT;
	case FAULT_LOST:
		return -ETIMEDOUT;
	case FAULT_CONTRADICTORY:
		answer(out, MLX5_CMD_STAT_INT_ERR);
		return 0;
	case FAULT_IGNORED:
		return 0;
	default:
		err = answer(out, commands[command_of(in)].run(fake, in, out));
	}

	switch (fault) {
	case FAULT_REPLY_LOST:
		memset(out, 0, out_size);
		return -ETIMEDOUT;
	case FAULT_GARBAGE:
		memset(out + header, 0xff, out_size - header);
		break;
	case FAULT_TAKEN_NUMBER:
		MLX5_SET(fpga_create_qp_out, out, fpga_qpn, fake->qps[0]->qp->qp_num);
		break;
	case FAULT_WRONG_PSN:
		MLX5_SET(fpga_create_qp_out, out, fpga_qpc.next_send_psn, 5);
		break;
	case FAULT_MULTICAST_MAC:
		MLX5_SET(fpga_create_qp_out, out, fpga_qpc.fpga_mac_47_32, 0x0100);
		break;
	case FAULT_NO_GID:
		memset(MLX5_ADDR_OF(fpga_create_qp_out, out, fpga_qpc.fpga_ip), 0,
		       sizeof(union ib_gid));
		break;
	case FAULT_HOST_LOSES_GID:
		return err ?: fake_end_set_vlan(&fake->host, false);
	default:
		break;
	}
	return err;
}

static int module_users(void)
{
#if defined(MODULE) && defined(CONFIG_MODULE_UNLOAD)
	return module_refcount(THIS_MODULE);
#else
	return 0;
#endif
}

int ferry_mlx5_fake_exec(struct ferry_mlx5_fake *fake, const void *in, size_t in_size,
			 void *out, size_t out_size)
{
	u32 command = command_of(in);

	guard(mutex)(&fake->lock);
	if (command >= OPCODES || MLX5_GET(fpga_destroy_qp_in, in, op_mod) ||
	    in_size != commands[command].in_size || out_size != commands[command].out_size)
		return answer(out, malformed(fake));
	if (!fake->faults[command].times)
		return exec(fake, in, out, FAULT_NONE);
	fake->faults[command].times--;
	return exec(fake, in, out, fake->faults[command].fault);
}

void ferry_mlx5_fake_inject(struct ferry_mlx5_fake *fake, u32 opcode,
			    enum ferry_mlx5_fake_fault fault, u32 times)
{
	u32 command = opcode - MLX5_CMD_OP_FPGA_CREATE_QP;

	guard(mutex)(&fake->lock);
	if (WARN_ON(command >= OPCODES))
		return;
	fake->faults[command].fault = fault;
	fake->faults[command].times = times;
}

void ferry_mlx5_fake_catch_up(struct ferry_mlx5_fake *fake)
{
	u32 unread[MAILBOX_WORDS] = {};

	guard(mutex)(&fake->lock);
	if (command_of(fake->late) < OPCODES)
		exec(fake, fake->late, unread, FAULT_NONE);
	memset(fake->late, 0, sizeof(fake->late));
}

void ferry_mlx5_fake_port_mac(struct ferry_mlx5_fake *fake, u8 *mac)
{
	memcpy(mac, fake->host.vlan->dev_addr, ETH_ALEN);
}

void ferry_mlx5_fake_look(struct ferry_mlx5_fake *fake, struct ferry_mlx5_fake_view *view)
{
	struct rtnl_link_stats64 stats;

	guard(mutex)(&fake->lock);
	*view = fake->seen;
	for (int i = 0; i < MAX_QPS; i++) {
		view->qps += !!fake->qps[i];
		view->active_qps += fake->qps[i] && is_active(fake->qps[i]);
	}
	for (int i = 0; i < OPCODES; i++)
		view->faults_waiting += fake->faults[i].times;
	view->tagged_frames = dev_get_stats(fake->fpga.vlan, &stats)->rx_packets;
	view->host_objects = fake_end_objects(&fake->host);
	view->fpga_objects = fake_end_objects(&fake->fpga);
	view->module_users = module_users() - fake->users_at_start;
}

int ferry_mlx5_fake_set_vlan(struct ferry_mlx5_fake *fake, bool up)
{
	guard(mutex)(&fake->lock);
	return fake->host.device ? fake_end_set_vlan(&fake->host, up) : -ENODEV;
}

void ferry_mlx5_fake_unplug(struct ferry_mlx5_fake *fake)
{
	struct ib_device *device;

	/* The removal sends commands, which take the lock. */
	scoped_guard(mutex, &fake->lock) {
		device = fake->host.device;
		fake->host.device = NULL;
	}
	if (!device)
		return;
	/* What `rdma link delete` does. */
	device->link_ops->dellink(device);
	get_device(&device->dev);
	ib_unregister_device_and_put(device);
	scoped_guard(mutex, &fake->lock)
		fake->adapter = NULL;
	put_device(&device->dev);
}

struct ferry_mlx5_fake *ferry_mlx5_fake_new(u32 card)
{
	struct ferry_mlx5_fake *fake = kzalloc_obj(*fake);
	int err;

	if (!fake)
		return ERR_PTR(-ENOMEM);
	mutex_init(&fake->lock);
	fake->users_at_start = module_users();
	err = fake_end_get(&fake->host, "innova", card) ?: fake_end_get(&fake->fpga, "fpga", card);
	if (err) {
		ferry_mlx5_fake_free(fake);
		return ERR_PTR(err);
	}
	fake->adapter = fake->host.device;
	return fake;
}

void ferry_mlx5_fake_free(struct ferry_mlx5_fake *fake)
{
	for (int i = 0; i < MAX_QPS; i++)
		if (fake->qps[i])
			fake_qp_destroy(fake->qps[i]);
	fake_end_put(&fake->host);
	fake_end_put(&fake->fpga);
	kfree(fake);
}

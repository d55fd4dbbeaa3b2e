/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A fake Innova adapter, for KUnit. It is in C so that the kernel's own MLX5_GET and MLX5_SET
 * check the Rust code's idea of each command.
 *
 * Card N is the veth pair innovaN and fpgaN, each end with an rxe device and a VLAN 0 interface.
 * scripts/guest/kunit makes cards 0 and 1.
 */

#ifndef FERRY_MLX5_FAKE_H
#define FERRY_MLX5_FAKE_H

#include <linux/device.h>
#include <linux/if_ether.h>

enum ferry_mlx5_fake_fault {
	FAULT_NONE,
	/* An error status. */
	FAULT_REFUSED,
	/* Time-outs: the command is never run, is run at once, or waits for _catch_up(). */
	FAULT_LOST,
	FAULT_REPLY_LOST,
	FAULT_LATE,
	/* Not run, and answered with success: once with an error status, once with zeros. */
	FAULT_CONTRADICTORY,
	FAULT_IGNORED,
	/* Run, and answered with ones after the header. */
	FAULT_GARBAGE,
	/* A create that is run, with one wrong value in its reply. */
	FAULT_TAKEN_NUMBER,
	FAULT_WRONG_PSN,
	FAULT_MULTICAST_MAC,
	FAULT_NO_GID,
	/* Run, after which the host's VLAN interface is down. */
	FAULT_HOST_LOSES_GID,
};

/* What the fake has been told, and what exists on either side beyond what did at its start. */
struct ferry_mlx5_fake_view {
	u32 qps;
	u32 active_qps;
	/* Those that were still active when they were destroyed. */
	u32 destroyed_active;
	/* Those that were destroyed only after the host's had stopped or gone. */
	u32 outlived_host;
	/* Commands that were not as mlx5_core's own would be. */
	u32 malformed;
	/* Injected, and not met yet. */
	u32 faults_waiting;
	/* Of the latest create. */
	u32 host_qpn;
	/* Frames that reached the FPGA's VLAN 0 interface. */
	u64 tagged_frames;
	/* QPs, CQs and PDs on the two rxe devices. */
	int host_objects;
	int fpga_objects;
	int module_users;
};

struct ferry_mlx5_fake;

/* It has room for four queue pairs. Returns an ERR_PTR on failure. */
struct ferry_mlx5_fake *ferry_mlx5_fake_new(u32 card);
void ferry_mlx5_fake_free(struct ferry_mlx5_fake *fake);

int ferry_mlx5_fake_exec(struct ferry_mlx5_fake *fake, const void *in, size_t in_size,
			 void *out, size_t out_size);
void ferry_mlx5_fake_port_mac(struct ferry_mlx5_fake *fake, u8 *mac);

/* The next @times commands with @opcode meet @fault. */
void ferry_mlx5_fake_inject(struct ferry_mlx5_fake *fake, u32 opcode,
			    enum ferry_mlx5_fake_fault fault, u32 times);
void ferry_mlx5_fake_catch_up(struct ferry_mlx5_fake *fake);
void ferry_mlx5_fake_look(struct ferry_mlx5_fake *fake, struct ferry_mlx5_fake_view *view);
int ferry_mlx5_fake_set_vlan(struct ferry_mlx5_fake *fake, bool up);
/* Unregisters the host's rxe device, for good. */
void ferry_mlx5_fake_unplug(struct ferry_mlx5_fake *fake);

/* What the parent of an RDMA device can be. */
struct ferry_mlx5_fake_parent {
	bool pci;
	const char *driver;
	bool has_data;
	bool has_fpga;
	u8 fpga_id;
	u16 max_qps;
};

/* Returns a device that is registered nowhere, or NULL. put_device() frees it. */
struct device *ferry_mlx5_fake_parent_new(const struct ferry_mlx5_fake_parent *kind);

#endif

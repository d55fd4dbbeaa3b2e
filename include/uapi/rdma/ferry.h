/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The ABI of /dev/ferry. Documentation/abi.rst has the file operations and the
 * meaning of each errno.
 *
 * Every ioctl takes a structure that starts with its own size, so that it can
 * grow. Zero a structure before filling it in: bytes that this kernel does not
 * know, and reserved fields, must be zero. Numbers are in host order, and
 * addresses are byte arrays in network order.
 */
#ifndef _UAPI_RDMA_FERRY_H
#define _UAPI_RDMA_FERRY_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define FERRY_IOCTL_TYPE 0x1b

enum ferry_command {
	FERRY_CMD_LIST = 0x80,
	FERRY_CMD_CREATE = 0x81,
	FERRY_CMD_GET_ENDPOINT = 0x82,
	FERRY_CMD_CONNECT = 0x83,
	FERRY_CMD_RESET = 0x84,
	FERRY_CMD_GET_STATUS = 0x85,
	FERRY_CMD_DIAL = 0x86,
	FERRY_CMD_LISTEN = 0x87,
	FERRY_CMD_GET_REQUEST = 0x88,
	FERRY_CMD_ACCEPT = 0x89,
	FERRY_CMD_REJECT = 0x8a,
	FERRY_CMD_GET_ADDRESSES = 0x8b,
	FERRY_CMD_SHUTDOWN = 0x8c,
	FERRY_CMD_REGISTER = 0x8d,
	FERRY_CMD_REVOKE = 0x8e,
	FERRY_CMD_SUBMIT = 0x8f,
	FERRY_CMD_REAP = 0x90,
	FERRY_CMD_SURVEY = 0x91,
	FERRY_CMD_ABORT = 0x92,
	FERRY_CMD_ADD_PATH = 0x93,
};

#define FERRY_NAME_SIZE 64
#define FERRY_MAX_STRUCT_SIZE 4096
#define FERRY_MAX_MESSAGE 1048576
#define FERRY_MAX_DEPTH 16384
#define FERRY_MAX_BACKLOG 65536
#define FERRY_MAX_POLL_BUDGET 1024
#define FERRY_MAX_LINGER_MS 600000
#define FERRY_MAX_BUSY_POLL_US 10000
#define FERRY_MIN_PEER_TIMEOUT_MS 100
#define FERRY_MAX_QUEUE_LENGTH 4096
#define FERRY_MAX_SEGMENTS 32
#define FERRY_MAX_REGION 1073741824
#define FERRY_MAX_BATCH 4096
#define FERRY_SPARE_RECEIVES 3
#define FERRY_NO_VLAN 0xffff
#define FERRY_MAX_PATHS 8
#define FERRY_MAX_WINDOW 67108864
#define FERRY_MIN_SESSION_MESSAGE 256

/* Private data: the size of its field, and how much each message can carry. */
#define FERRY_PRIVATE_SIZE 256
#define FERRY_MAX_DIAL_DATA 56
#define FERRY_MAX_ACCEPT_DATA 196
#define FERRY_MAX_REJECT_DATA 148
/* What offering or agreeing to the paced wire takes of that. */
#define FERRY_HELLO_SIZE 24
/* What the acceptance of a session takes besides. */
#define FERRY_TOKEN_SIZE 16

enum ferry_transport {
	FERRY_TRANSPORT_INFINIBAND = 1,
	FERRY_TRANSPORT_ROCE = 2,
	FERRY_TRANSPORT_IWARP = 3,
};

enum ferry_port_flags {
	FERRY_PORT_ACTIVE = 1 << 0,
};

/* What a port can do besides SEND, READ and WRITE. */
enum ferry_features {
	FERRY_CAN_IMMEDIATE = 1 << 0,		/* SEND and WRITE with a value */
	FERRY_CAN_INVALIDATE = 1 << 1,		/* SEND with invalidate */
	FERRY_CAN_ATOMIC = 1 << 2,		/* post atomics */
	FERRY_CAN_SERVE_ATOMIC = 1 << 3,	/* grant FERRY_REMOTE_ATOMIC */
	FERRY_CAN_CHOOSE_BASE = 1 << 4,		/* any base for a region */
	FERRY_CAN_UNRELIABLE = 1 << 5,		/* UC queue pairs */
	FERRY_CAN_SHARE_RECEIVES = 1 << 6,
	FERRY_CAN_RESET = 1 << 7,
	FERRY_CAN_REGISTER = 1 << 8,		/* FERRY_REGISTER at all */
	FERRY_CAN_LOCAL_INVALIDATE = 1 << 9,	/* for kernel modules only */
	FERRY_CAN_DMABUF = 1 << 10,		/* FERRY_FROM_DMABUF */
};

/**
 * struct ferry_port - One port of an RDMA device
 * @device: Name of the device, padded with NULs
 * @port: Number of the port
 * @transport: An &enum ferry_transport
 * @flags: Bits of &enum ferry_port_flags
 * @mtu: The largest path MTU that the link carries now, in bytes
 * @lid: InfiniBand local identifier, else 0
 * @max_message: The largest &ferry_config.max_message on this device
 * @max_depth: The largest send or receive depth on this device. On mlx5 a send
 *	queue with over 7 segments is shallower, and a refusal gives its limit.
 * @max_read_depth: The most READs that one connection can have in flight
 * @features: Bits of &enum ferry_features
 * @max_segments: The largest &ferry_config.max_segments on this device
 * @max_read_segments: The most segments in a READ
 * @region_alignment: A region must start at a multiple of this: 1, or 128 on hns
 * @leaked_objects: Queues, regions and domains that the device failed to destroy
 * @leaked_bytes: Memory that is never freed, since the device may still use it
 * @provider: Name of the device's driver, padded with NULs. Empty if Ferry does
 *	not know it, and so treats it with the most care.
 * @max_region: The largest region of a program's that starts on a page, or 0
 * @max_region_pages: The most pages in a kernel module's region
 * @max_inline: The most bytes that go inline. The device may allow fewer.
 */
struct ferry_port {
	__u8 device[FERRY_NAME_SIZE];
	__u32 port;
	__u32 transport;
	__u32 flags;
	__u32 mtu;
	__u32 lid;
	__u32 max_message;
	__u32 max_depth;
	__u32 max_read_depth;
	__u32 features;
	__u32 max_segments;
	__u32 max_read_segments;
	__u32 region_alignment;
	__aligned_u64 leaked_objects;
	__aligned_u64 leaked_bytes;
	__u8 provider[16];
	__aligned_u64 max_region;
	__u32 max_region_pages;
	__u32 max_inline;
};

enum ferry_gid_type {
	FERRY_GID_INFINIBAND = 1,
	FERRY_GID_ROCE_V1 = 2,
	FERRY_GID_ROCE_V2 = 3,
	FERRY_GID_IWARP = 4,
};

/**
 * struct ferry_gid - One source address of a port
 * @device: Name of the device, padded with NULs
 * @port: Number of the port
 * @index: Place in the port's GID table
 * @gid_type: An &enum ferry_gid_type
 * @ifindex: The network interface, or 0 on InfiniBand
 * @gid: The GID; IPv4 appears as ::ffff:a.b.c.d
 * @mac: The interface's Ethernet address
 * @vlan: The interface's VLAN, or %FERRY_NO_VLAN
 */
struct ferry_gid {
	__u8 device[FERRY_NAME_SIZE];
	__u32 port;
	__u32 index;
	__u32 gid_type;
	__u32 ifindex;
	__u8 gid[16];
	__u8 mac[6];
	__u16 vlan;
};

enum ferry_list_kind {
	FERRY_LIST_PORTS = 1,	/* struct ferry_port */
	FERRY_LIST_GIDS = 2,	/* struct ferry_gid */
};

/**
 * struct ferry_list - Argument of FERRY_LIST, which works in any state
 * @size: sizeof(struct ferry_list)
 * @kind: An &enum ferry_list_kind
 * @entries: Address of an array to fill
 * @entry_size: Size of one element; each entry is cut or zero-padded to it
 * @capacity: Number of elements in the array, which may be 0
 *
 * Returns how many entries exist, which may be more than @capacity. Only what
 * belongs to the file's network namespace is listed.
 */
struct ferry_list {
	__u32 size;
	__u32 kind;
	__aligned_u64 entries;
	__u32 entry_size;
	__u32 capacity;
};

#define FERRY_LIST _IO(FERRY_IOCTL_TYPE, FERRY_CMD_LIST)

/* How a program gives and takes its data. Each end chooses for itself. */
enum ferry_io_mode {
	FERRY_IO_MESSAGES = 0,	/* a write or a read is one message */
	FERRY_IO_STREAM = 1,	/* they carry bytes, with no boundaries */
	FERRY_IO_ZERO_COPY = 2,	/* messages arrive only by FERRY_OP_RECEIVE */
};

/**
 * struct ferry_config - Sizes and times of a connection; 0 asks for the default
 * @max_message: Largest message in either direction. Default 65536.
 * @send_depth: Sends that the device holds at once. Default 128, or fewer to
 *	stay within 4 MiB.
 * @recv_depth: Receive buffers. Default as for @send_depth. The paced wire
 *	allocates them as it needs them. With %FERRY_IO_ZERO_COPY, the most
 *	receives that are not reaped yet, and by default at least 6.
 * @backlog: Sends that may wait for the device. Default as for @send_depth.
 * @poll_budget: Completions of each queue that one run of the tasklet handles.
 *	Default 64.
 * @idle_timeout_ms: A read that has waited this long fails with ETIME, and the
 *	connection lives on. Default: wait for ever.
 * @linger_ms: After close, give up the unsent messages when none has completed
 *	for this long. Default: go on for as long as the peer lives.
 * @peer_timeout_ms: A link that has gone silent fails with ETIMEDOUT within
 *	this time. Default 15000 by address. A fixed connection is probed only
 *	if this is set, which a UC or a receive-only one refuses.
 * @max_segments: Segments in one operation. Default 4, or the device's limit.
 * @busy_poll_us: A read or a reap that has to wait polls the device for this
 *	long before it sleeps. Default: not at all.
 * @io_mode: An &enum ferry_io_mode.
 * @window: With %FERRY_SESSION, the bytes that are kept until the peer confirms
 *	them, and as many again for arrivals. Default 1 MiB. It is raised to four
 *	times @max_message, and to a power of two.
 * @outage_ms: With %FERRY_SESSION, fail with ETIMEDOUT when no path has been up
 *	for this long. Default 600000.
 * @reserved: Must be 0
 */
struct ferry_config {
	__u32 max_message;
	__u32 send_depth;
	__u32 recv_depth;
	__u32 backlog;
	__u32 poll_budget;
	__u32 idle_timeout_ms;
	__u32 linger_ms;
	__u32 peer_timeout_ms;
	__u32 max_segments;
	__u32 busy_poll_us;
	__u32 io_mode;
	__u32 window;
	__u32 outage_ms;
	__u32 reserved[3];
};

enum ferry_source {
	FERRY_SOURCE_IP = 1,		/* the RoCE v2 GID of a local address */
	FERRY_SOURCE_LINK_LOCAL = 2,	/* the port's own GID; v2 on RoCE */
	FERRY_SOURCE_INDEX = 3,		/* an entry of the GID table */
};

enum ferry_create_flags {
	FERRY_UNRELIABLE = 1 << 0,	/* a UC queue pair: no resends, READs or atomics */
	FERRY_RECEIVE_ONLY = 1 << 1,	/* stop at RTR, and send nothing */
};

/**
 * struct ferry_create - Argument of FERRY_CREATE, which makes a fixed connection
 * @size: sizeof(struct ferry_create)
 * @flags: Bits of &enum ferry_create_flags
 * @config: Sizes and times
 * @device: Name of the device, padded with NULs; empty for the first that fits
 * @port: Number of the port; 0 for the first that fits
 * @source: An &enum ferry_source, which says how to choose the local GID
 * @ip: For %FERRY_SOURCE_IP: IPv6, or IPv4 as ::ffff:a.b.c.d. Else 0.
 * @gid_index: For %FERRY_SOURCE_INDEX. Else 0.
 * @reserved: Must be 0
 */
struct ferry_create {
	__u32 size;
	__u32 flags;
	struct ferry_config config;
	__u8 device[FERRY_NAME_SIZE];
	__u32 port;
	__u32 source;
	__u8 ip[16];
	__u32 gid_index;
	__u32 reserved;
};

#define FERRY_CREATE _IO(FERRY_IOCTL_TYPE, FERRY_CMD_CREATE)

/**
 * struct ferry_endpoint - Result of FERRY_GET_ENDPOINT: what the peer must know
 * @size: Set by the caller to sizeof(struct ferry_endpoint)
 * @qpn: Our queue pair number, which a reset does not change
 * @send_psn: The first packet sequence number that we send. Random, and new
 *	after each reset, until FERRY_CONNECT sets another.
 * @mtu: The path MTU in bytes once connected; before that, the port's
 * @lid: Our InfiniBand local identifier, else 0
 * @reserved: 0
 * @source: Our device, port, GID and MAC
 */
struct ferry_endpoint {
	__u32 size;
	__u32 qpn;
	__u32 send_psn;
	__u32 mtu;
	__u32 lid;
	__u32 reserved;
	struct ferry_gid source;
};

#define FERRY_GET_ENDPOINT _IO(FERRY_IOCTL_TYPE, FERRY_CMD_GET_ENDPOINT)

/* Zero is a legal value of most attributes, so a bit says that one is given. */
enum ferry_connect_flags {
	FERRY_SET_SEND_PSN = 1 << 0,
	FERRY_SET_PATH_MTU = 1 << 1,
	FERRY_SET_PEER_MAC = 1 << 2,
	FERRY_SET_PKEY = 1 << 3,
	FERRY_SET_ACK_TIMEOUT = 1 << 4,
	FERRY_SET_RETRY_COUNT = 1 << 5,
	FERRY_SET_RNR_RETRY = 1 << 6,
	FERRY_SET_RNR_TIMER = 1 << 7,
	FERRY_SET_READS_OUT = 1 << 8,
	FERRY_SET_READS_IN = 1 << 9,
	FERRY_SET_HOP_LIMIT = 1 << 10,
};

/**
 * struct ferry_connect - Argument of FERRY_CONNECT, for a fixed connection
 * @size: sizeof(struct ferry_connect)
 * @flags: Bits of &enum ferry_connect_flags. A field whose bit is clear must be
 *	0, and gets the default named here.
 * @peer_gid: The peer's GID. On InfiniBand, 0 sends no global route header.
 * @peer_qpn: The peer's queue pair number: 24 bits, and 0 is legal
 * @recv_psn: The first packet sequence number that the peer sends: 24 bits
 * @send_psn: The first that we send. Default: &ferry_endpoint.send_psn.
 * @path_mtu: 256, 512, 1024, 2048 or 4096, alike at both ends. Default: the
 *	port's.
 * @peer_mac: The next hop's Ethernet address. Default: resolved. On rxe the
 *	neighbour table must agree.
 * @peer_lid: The peer's local identifier on InfiniBand; ignored on RoCE
 * @pkey: A partition key in the port's table. Default: the first.
 * @ack_timeout: Resend after 4.096 us << this, up to 31; 0 never. Default 16.
 * @retry_count: Resends before ETIMEDOUT, up to 7, which rxe takes to mean for
 *	ever. Default 6.
 * @rnr_retry: Resends to a peer that has no receive posted before ENOBUFS, up
 *	to 7, which means for ever. Default 7.
 * @rnr_timer: Code for how long the peer waits when we have no receive posted,
 *	up to 31. Default 12, which is 0.64 ms.
 * @reads_out: READs and atomics that we may have in flight. Default 16, or the
 *	device's limit if that is lower.
 * @reads_in: Those that the peer may have in flight. Default as @reads_out.
 * @hop_limit: At least 1. Default 64.
 * @service_level: Up to 15
 * @traffic_class: The IP header's DSCP and ECN byte
 * @reserved: Must be 0
 */
struct ferry_connect {
	__u32 size;
	__u32 flags;
	__u8 peer_gid[16];
	__u32 peer_qpn;
	__u32 recv_psn;
	__u32 send_psn;
	__u32 path_mtu;
	__u8 peer_mac[6];
	__u16 peer_lid;
	__u16 pkey;
	__u8 ack_timeout;
	__u8 retry_count;
	__u8 rnr_retry;
	__u8 rnr_timer;
	__u8 reads_out;
	__u8 reads_in;
	__u8 hop_limit;
	__u8 service_level;
	__u8 traffic_class;
	__u8 reserved[5];
};

#define FERRY_CONNECT _IO(FERRY_IOCTL_TYPE, FERRY_CMD_CONNECT)

/**
 * struct ferry_reset - Argument of FERRY_RESET
 * @size: sizeof(struct ferry_reset)
 * @flags: Must be 0
 *
 * Takes a fixed connection back to %FERRY_STATE_IDLE, ready for FERRY_CONNECT.
 * It keeps its queue pair number and its unread messages. Sends that have not
 * completed are cancelled, and counted in &ferry_status.failed_sends.
 */
struct ferry_reset {
	__u32 size;
	__u32 flags;
};

#define FERRY_RESET _IO(FERRY_IOCTL_TYPE, FERRY_CMD_RESET)

/**
 * struct ferry_address - An IP address and an rdma_cm port
 * @ip: IPv6, or IPv4 as ::ffff:a.b.c.d. The wildcards are :: for IPv6 alone,
 *	and ::ffff:0.0.0.0 for IPv4.
 * @port: The port, in host order
 * @reserved: Must be 0
 * @scope_id: The interface of an IPv6 link-local address, else 0
 */
struct ferry_address {
	__u8 ip[16];
	__u16 port;
	__u16 reserved;
	__u32 scope_id;
};

/**
 * struct ferry_private - The caller's own bytes in a connection manager's message
 * @length: Bytes of @data in use. What InfiniBand and RoCE deliver is padded
 *	with zeros, unless it came with the paced wire's hello.
 * @reserved: Must be 0
 * @data: The bytes, then zeros
 */
struct ferry_private {
	__u32 length;
	__u32 reserved;
	__u8 data[FERRY_PRIVATE_SIZE];
};

enum ferry_wire_flags {
	FERRY_RAW = 1 << 0,	/* the raw wire's rules, even if the peer is Ferry */
	FERRY_SHARED = 1 << 1,	/* FERRY_LISTEN: paced connections share buffers */
	FERRY_SESSION = 1 << 2,	/* a session, if the peer offers or takes one */
	FERRY_SET_TRAFFIC_CLASS = 1 << 16,	/* traffic_class counts, even if 0 */
};

/**
 * struct ferry_dial - Argument of FERRY_DIAL, which connects by address
 * @size: sizeof(struct ferry_dial)
 * @flags: Bits of &enum ferry_wire_flags
 * @config: Sizes and times
 * @local: Where to connect from; all 0 lets the routing table choose
 * @peer: Where to connect to
 * @timeout_ms: For the whole attempt. Default 10000.
 * @traffic_class: With %FERRY_SET_TRAFFIC_CLASS, the IP header's DSCP and ECN
 *	byte, or on InfiniBand the QoS class. The service level follows from it.
 *	Default: on RoCE the port's default_roce_tos, else 0.
 * @reserved: Must be 0
 * @private_data: For the listener: up to %FERRY_MAX_DIAL_DATA bytes, less
 *	%FERRY_HELLO_SIZE unless %FERRY_RAW is set
 *
 * With O_NONBLOCK it fails with EINPROGRESS; poll for POLLOUT, then read the
 * status. An attempt that fails once it is under way leaves the file holding a
 * failed connection, so that the status and FERRY_GET_ADDRESSES can tell why.
 * After EINTR the attempt goes on: the same argument waits for it again, and any
 * other gets EEXIST.
 */
struct ferry_dial {
	__u32 size;
	__u32 flags;
	struct ferry_config config;
	struct ferry_address local;
	struct ferry_address peer;
	__u32 timeout_ms;
	__u8 traffic_class;
	__u8 reserved[3];
	struct ferry_private private_data;
};

#define FERRY_DIAL _IO(FERRY_IOCTL_TYPE, FERRY_CMD_DIAL)

/**
 * struct ferry_listen - Argument of FERRY_LISTEN, which makes the file a listener
 * @size: sizeof(struct ferry_listen)
 * @flags: Bits of &enum ferry_wire_flags
 * @config: Sizes and times of the connections that it accepts
 * @local: One address or a wildcard; port 0 takes any free port
 * @queue_length: Requests that may wait; more are rejected. Default 128.
 * @traffic_class: With %FERRY_SET_TRAFFIC_CLASS, the DSCP and ECN byte of what
 *	its connections send. Default: the dialler's.
 * @reserved: Must be 0
 * @shared_connections: With %FERRY_SHARED, the most connections on one device's
 *	pool. Each has 4 buffers of its own. Default 1024.
 * @shared_buffers: With %FERRY_SHARED, the buffers that are lent to busy
 *	connections, up to their &ferry_config.recv_depth. Default 256.
 *
 * With %FERRY_SHARED the default depths are 8 for sending and 32 for receiving.
 */
struct ferry_listen {
	__u32 size;
	__u32 flags;
	struct ferry_config config;
	struct ferry_address local;
	__u32 queue_length;
	__u8 traffic_class;
	__u8 reserved[3];
	__u32 shared_connections;
	__u32 shared_buffers;
};

#define FERRY_LISTEN _IO(FERRY_IOCTL_TYPE, FERRY_CMD_LISTEN)

/**
 * struct ferry_path - Argument of FERRY_ADD_PATH
 * @size: sizeof(struct ferry_path)
 * @flags: Must be 0
 * @local: For a session, where to connect from; all 0 lets the routing table
 *	choose. For a listener, another address to listen on; port 0 is its own.
 * @peer: For a session, another address of the same listener. Else all 0.
 *
 * A session must be the dialled end, and takes up to %FERRY_MAX_PATHS. The call
 * does not wait for the path, which is dialled until it is up, and again whenever
 * it is lost. A listener must have %FERRY_SESSION.
 */
struct ferry_path {
	__u32 size;
	__u32 flags;
	struct ferry_address local;
	struct ferry_address peer;
};

#define FERRY_ADD_PATH _IO(FERRY_IOCTL_TYPE, FERRY_CMD_ADD_PATH)

enum ferry_wire {
	FERRY_WIRE_UNDECIDED = 0,
	FERRY_WIRE_RAW = 1,
	FERRY_WIRE_PACED = 2,
	FERRY_WIRE_SESSION = 3,	/* a session, over paced connections */
};

/**
 * struct ferry_addresses - Result of FERRY_GET_REQUEST and FERRY_GET_ADDRESSES
 * @size: Set by the caller to sizeof(struct ferry_addresses)
 * @wire: The &enum ferry_wire that is, or would be, used
 * @request: From FERRY_GET_REQUEST: the request's number, never 0
 * @local: Our address, or all 0 while it is unknown
 * @peer: The peer's; all 0 for a listener
 * @private_data: What the peer sent with its request, acceptance or rejection
 *
 * FERRY_GET_REQUEST waits for a listener's oldest request, and leaves it in the
 * queue. FERRY_GET_ADDRESSES describes a listener or a connection by address.
 */
struct ferry_addresses {
	__u32 size;
	__u32 wire;
	__aligned_u64 request;
	struct ferry_address local;
	struct ferry_address peer;
	struct ferry_private private_data;
};

#define FERRY_GET_REQUEST _IO(FERRY_IOCTL_TYPE, FERRY_CMD_GET_REQUEST)
#define FERRY_GET_ADDRESSES _IO(FERRY_IOCTL_TYPE, FERRY_CMD_GET_ADDRESSES)

enum ferry_accept_flags {
	FERRY_ACCEPT_NONBLOCK = 1 << 0,	/* O_NONBLOCK on the new file */
};

/**
 * struct ferry_answer - Argument of FERRY_ACCEPT and FERRY_REJECT
 * @size: sizeof(struct ferry_answer)
 * @flags: Bits of &enum ferry_accept_flags; 0 for FERRY_REJECT
 * @request: A number from FERRY_GET_REQUEST, or 0 to wait for the oldest request
 * @private_data: For the peer: up to %FERRY_MAX_REJECT_DATA bytes, or up to
 *	%FERRY_MAX_ACCEPT_DATA, less %FERRY_HELLO_SIZE on the paced wire, and
 *	less %FERRY_TOKEN_SIZE too for a session
 *
 * FERRY_ACCEPT returns a new file descriptor, with O_CLOEXEC. Its connection may
 * still be connecting, which read and write wait for.
 */
struct ferry_answer {
	__u32 size;
	__u32 flags;
	__aligned_u64 request;
	struct ferry_private private_data;
};

#define FERRY_ACCEPT _IO(FERRY_IOCTL_TYPE, FERRY_CMD_ACCEPT)
#define FERRY_REJECT _IO(FERRY_IOCTL_TYPE, FERRY_CMD_REJECT)

enum ferry_shutdown_wait {
	FERRY_UNTIL_ARRIVED = 0,	/* the peer's kernel has everything */
	FERRY_UNTIL_READ = 1,		/* the peer's read has returned 0 */
	FERRY_UNTIL_QUEUED = 2,		/* do not wait */
};

/**
 * struct ferry_shutdown - Argument of FERRY_SHUTDOWN, for all but the raw wire
 * @size: sizeof(struct ferry_shutdown)
 * @until: An &enum ferry_shutdown_wait, which holds with O_NONBLOCK too
 *
 * Ends our direction: the peer's read returns 0 after the last message. The
 * other direction goes on. It may be called again, to wait for more.
 */
struct ferry_shutdown {
	__u32 size;
	__u32 until;
};

#define FERRY_SHUTDOWN _IO(FERRY_IOCTL_TYPE, FERRY_CMD_SHUTDOWN)

enum ferry_region_flags {
	FERRY_LOCAL_WRITE = 1 << 0,	/* our own READs and atomics may land in it */
	FERRY_REMOTE_READ = 1 << 1,
	FERRY_REMOTE_WRITE = 1 << 2,	/* implies FERRY_LOCAL_WRITE */
	FERRY_REMOTE_ATOMIC = 1 << 3,	/* implies FERRY_LOCAL_WRITE */
	FERRY_SET_BASE = 1 << 4,
	FERRY_FROM_DMABUF = 1 << 5,
};

/**
 * struct ferry_region - Argument and result of FERRY_REGISTER
 * @size: sizeof(struct ferry_region)
 * @flags: Bits of &enum ferry_region_flags. With none, the region is only a
 *	source for our own SENDs and WRITEs.
 * @address: The caller's memory, or with %FERRY_FROM_DMABUF an offset in that
 *	buffer. A multiple of &ferry_port.region_alignment.
 * @length: From 1 to %FERRY_MAX_REGION
 * @base: The address by which the peer names the first byte. With
 *	%FERRY_SET_BASE it is the caller's choice, and must have the offset of
 *	@address in the host's page. Else it is 0 on the way in, and set on the
 *	way out.
 * @handle: 0 on the way in. On the way out, never 0 and never used before.
 * @rkey: 0 on the way in. On the way out, the key for the peer.
 * @dmabuf: With %FERRY_FROM_DMABUF, the file descriptor of a dma-buf, which the
 *	caller may close afterwards. Else 0.
 * @reserved: Must be 0
 *
 * The pages stay pinned until FERRY_REVOKE, close or the end of the device. A
 * region with no rights outlives close for as long as operations are unsent.
 * Regions may overlap: to grant a part of one, register that part.
 */
struct ferry_region {
	__u32 size;
	__u32 flags;
	__aligned_u64 address;
	__aligned_u64 length;
	__aligned_u64 base;
	__u32 handle;
	__u32 rkey;
	__u32 dmabuf;
	__u32 reserved;
};

#define FERRY_REGISTER _IO(FERRY_IOCTL_TYPE, FERRY_CMD_REGISTER)

/**
 * struct ferry_revoke - Argument of FERRY_REVOKE
 * @size: sizeof(struct ferry_revoke)
 * @handle: From FERRY_REGISTER
 *
 * Once it returns, no operation starts on the region. One of our own that is
 * still unfinished may fail, and end the connection; a receive always does. If
 * the device does not give the key up, the call fails with EIO and ends the
 * connection.
 */
struct ferry_revoke {
	__u32 size;
	__u32 handle;
};

#define FERRY_REVOKE _IO(FERRY_IOCTL_TYPE, FERRY_CMD_REVOKE)

/**
 * struct ferry_segment - Local memory of an operation
 * @region: A region's handle. 0 means plain memory, which is copied during the
 *	call: for SEND and WRITE, up to max_message, and not mixed with regions.
 * @length: Bytes
 * @offset: From the start of the region, or the address of plain memory
 */
struct ferry_segment {
	__u32 region;
	__u32 length;
	__aligned_u64 offset;
};

enum ferry_opcode {
	FERRY_OP_SEND = 1,
	FERRY_OP_WRITE = 2,
	FERRY_OP_READ = 3,
	FERRY_OP_FETCH_ADD = 4,
	FERRY_OP_COMPARE_SWAP = 5,
	FERRY_OP_RECEIVE = 6,		/* needs FERRY_IO_ZERO_COPY */
};

enum ferry_op_flags {
	FERRY_WITH_IMMEDIATE = 1 << 0,	/* SEND or WRITE */
	FERRY_WITH_INVALIDATE = 1 << 1,	/* SEND: the peer's rkey stops working */
	FERRY_FENCE = 1 << 2,		/* start after earlier READs and atomics */
	FERRY_SOLICITED = 1 << 3,	/* SEND, or WRITE with an immediate value */
	FERRY_QUIET = 1 << 4,		/* no event unless it fails */
};

/**
 * struct ferry_op - One operation; fields that it does not use must be 0
 * @opcode: An &enum ferry_opcode
 * @flags: Bits of &enum ferry_op_flags
 * @tag: Comes back in the operation's event
 * @local: The source or the destination. An atomic needs 8 bytes of a region,
 *	aligned to 8, for the remote word's earlier value. A receive needs room
 *	for &ferry_config.max_message, in regions with %FERRY_LOCAL_WRITE.
 * @more: Address of the &struct ferry_segment that follow @local
 * @more_count: How many those are
 * @rkey: The peer's key, for all but a receive and a SEND without invalidate
 * @remote_address: For all but those and SEND; aligned to 8 for an atomic
 * @operand: What to add, or what to compare with
 * @swap: What to store if the comparison holds
 * @immediate: The immediate value, in host order
 * @reserved: Must be 0
 */
struct ferry_op {
	__u32 opcode;
	__u32 flags;
	__aligned_u64 tag;
	struct ferry_segment local;
	__aligned_u64 more;
	__u32 more_count;
	__u32 rkey;
	__aligned_u64 remote_address;
	__aligned_u64 operand;
	__aligned_u64 swap;
	__u32 immediate;
	__u32 reserved;
};

enum ferry_batch_flags {
	FERRY_DONT_WAIT = 1 << 0,	/* as if the file had O_NONBLOCK */
	FERRY_NO_MESSAGES = 1 << 1,	/* FERRY_REAP: only FERRY_EVENT_DONE */
};

/**
 * struct ferry_submit - Argument of FERRY_SUBMIT
 * @size: sizeof(struct ferry_submit)
 * @flags: Bits of &enum ferry_batch_flags
 * @ops: Address of an array of &struct ferry_op
 * @op_size: Size of one element
 * @count: Elements, up to %FERRY_MAX_BATCH
 *
 * Returns how many were taken, in order. It stops at the first that is refused
 * or has no room, and fails only if that is the very first. It waits only for
 * the first, and not for room if events wait to be reaped: an operation keeps
 * its place in the backlog until then.
 *
 * A receive keeps one of &ferry_config.recv_depth places until it is reaped, and
 * with none free it is EAGAIN at once. It may be submitted before the connection
 * is up. On the paced wire and on iWARP, messages come only while more than
 * %FERRY_SPARE_RECEIVES are waiting, and may take them in any order.
 */
struct ferry_submit {
	__u32 size;
	__u32 flags;
	__aligned_u64 ops;
	__u32 op_size;
	__u32 count;
};

#define FERRY_SUBMIT _IO(FERRY_IOCTL_TYPE, FERRY_CMD_SUBMIT)

enum ferry_event_kind {
	FERRY_EVENT_DONE = 1,		/* one of our operations has ended */
	FERRY_EVENT_MESSAGE = 2,	/* the peer sent, perhaps 0 bytes */
	FERRY_EVENT_WRITTEN = 3,	/* the peer wrote, with an immediate value */
	FERRY_EVENT_END = 4,		/* where read would return 0 */
	FERRY_EVENT_RECEIVED = 5,	/* a receive holds a message, or is cancelled */
};

/**
 * struct ferry_event - One result of FERRY_REAP
 * @kind: An &enum ferry_event_kind
 * @flags: %FERRY_WITH_IMMEDIATE or %FERRY_WITH_INVALIDATE, if that came with it
 * @tag: The operation's tag. With %FERRY_IO_ZERO_COPY, %FERRY_EVENT_WRITTEN has
 *	that of the receive that it used up.
 * @error: The positive errno with which the operation failed, or 0
 * @length: Bytes that were moved
 * @value: The immediate value in host order, or the key that was invalidated
 * @offset: Where the message starts in &ferry_reap.data; a multiple of 8
 */
struct ferry_event {
	__u32 kind;
	__u32 flags;
	__aligned_u64 tag;
	__u32 error;
	__u32 length;
	__u32 value;
	__u32 offset;
};

/**
 * struct ferry_reap - Argument of FERRY_REAP
 * @size: sizeof(struct ferry_reap)
 * @flags: Bits of &enum ferry_batch_flags
 * @events: Address of an array of &struct ferry_event to fill
 * @event_size: Size of one element
 * @capacity: Elements, from 1 to %FERRY_MAX_BATCH
 * @data: Address of a buffer for the messages' bytes
 * @data_size: Its size
 * @reserved: Must be 0
 *
 * Waits as read does, then returns how many events there are: our operations in
 * the order of their submission, then arrivals in theirs. A message that does not
 * fit stays, with EMSGSIZE if it would have been the first event.
 */
struct ferry_reap {
	__u32 size;
	__u32 flags;
	__aligned_u64 events;
	__u32 event_size;
	__u32 capacity;
	__aligned_u64 data;
	__u32 data_size;
	__u32 reserved;
};

#define FERRY_REAP _IO(FERRY_IOCTL_TYPE, FERRY_CMD_REAP)

enum ferry_state {
	FERRY_STATE_EMPTY = 0,		/* the file holds nothing yet */
	FERRY_STATE_IDLE = 1,		/* created or reset */
	FERRY_STATE_CONNECTING = 2,
	FERRY_STATE_CONNECTED = 3,
	FERRY_STATE_DRAINING = 4,	/* on the way to FAILED or IDLE */
	FERRY_STATE_FAILED = 5,
	FERRY_STATE_LISTENING = 6,
	FERRY_STATE_RECONNECTING = 7,	/* a session that has no path up */
};

/* What ended a connection, and what &ferry_status.cause_code then holds. */
enum ferry_cause {
	FERRY_CAUSE_NONE = 0,
	FERRY_CAUSE_SEND = 1,		/* the send's enum ibv_wc_status */
	FERRY_CAUSE_RECEIVE = 2,	/* the receive's enum ibv_wc_status */
	FERRY_CAUSE_EVENT = 3,		/* an enum ibv_event_type */
	FERRY_CAUSE_VERB = 4,		/* the errno of a call to the device */
	FERRY_CAUSE_DEVICE_REMOVED = 5,
	FERRY_CAUSE_LOCAL = 6,		/* a reset, close, or a revoked receive */
	FERRY_CAUSE_MANAGER = 7,	/* an enum rdma_cm_event_type */
	FERRY_CAUSE_DISCONNECTED = 8,	/* the peer closed or died */
	FERRY_CAUSE_TIMEOUT = 9,	/* of the attempt to connect */
	FERRY_CAUSE_SILENCE = 10,	/* peer_timeout_ms ran out */
	FERRY_CAUSE_PROTOCOL = 11,	/* an enum ferry_violation */
	FERRY_CAUSE_REFUSED = 12,	/* by our side: see refused_field */
	FERRY_CAUSE_OVERRUN = 13,	/* a raw iWARP peer sent past recv_depth */
	FERRY_CAUSE_SOURCE_GONE = 14,	/* our GID, LID or partition key is gone */
	FERRY_CAUSE_OUTAGE = 15,	/* a session's outage_ms ran out */
	FERRY_CAUSE_FORGOTTEN = 16,	/* the peer no longer knows the session */
	FERRY_CAUSE_NO_SESSIONS = 17,	/* for kernel modules only: a plain peer */
};

/* The rule of the paced wire that the peer broke. */
enum ferry_violation {
	FERRY_VIOLATION_HELLO = 1,
	FERRY_VIOLATION_VERSION = 2,
	FERRY_VIOLATION_HEADER = 3,
	FERRY_VIOLATION_RECORD = 4,
	FERRY_VIOLATION_CREDITS = 5,	/* a counter that cannot be right */
	FERRY_VIOLATION_OVERRUN = 6,	/* a frame that had no credit */
	FERRY_VIOLATION_ORDER = 7,	/* data after the end, or a READ too early */
	FERRY_VIOLATION_SESSION = 8,	/* a session's frame that cannot be right */
};

enum ferry_end_flags {
	FERRY_OUTPUT_ENDED = 1 << 0,	/* we have shut down */
	FERRY_OUTPUT_READ = 1 << 1,	/* and the peer has read everything */
	FERRY_INPUT_ENDED = 1 << 2,	/* read returns 0 after the last message */
	FERRY_OUTPUT_IN_DOUBT = 1 << 3,	/* we may have overrun a raw iWARP peer */
};

/* What a refusal was about. */
enum ferry_field {
	FERRY_FIELD_NONE = 0,
	FERRY_FIELD_MAX_MESSAGE = 1,
	FERRY_FIELD_SEND_DEPTH = 2,
	FERRY_FIELD_RECV_DEPTH = 3,
	FERRY_FIELD_BACKLOG = 4,
	FERRY_FIELD_POLL_BUDGET = 5,
	FERRY_FIELD_LINGER = 6,
	FERRY_FIELD_CONNECTIONS = 7,
	FERRY_FIELD_BUFFER_BYTES = 8,
	FERRY_FIELD_DEVICE = 9,
	FERRY_FIELD_SOURCE = 10,
	FERRY_FIELD_PEER_GID = 11,
	FERRY_FIELD_PEER_QPN = 12,
	FERRY_FIELD_RECV_PSN = 13,
	FERRY_FIELD_SEND_PSN = 14,
	FERRY_FIELD_PATH_MTU = 15,
	FERRY_FIELD_PEER_MAC = 16,
	FERRY_FIELD_PEER_LID = 17,
	FERRY_FIELD_PKEY = 18,
	FERRY_FIELD_ACK_TIMEOUT = 19,
	FERRY_FIELD_RETRY_COUNT = 20,
	FERRY_FIELD_RNR_RETRY = 21,
	FERRY_FIELD_RNR_TIMER = 22,
	FERRY_FIELD_READS_OUT = 23,
	FERRY_FIELD_READS_IN = 24,
	FERRY_FIELD_HOP_LIMIT = 25,
	FERRY_FIELD_SERVICE_LEVEL = 26,
	FERRY_FIELD_PEER_TIMEOUT = 27,
	FERRY_FIELD_LOCAL_ADDRESS = 28,
	FERRY_FIELD_PEER_ADDRESS = 29,
	FERRY_FIELD_PRIVATE_DATA = 30,
	FERRY_FIELD_QUEUE_LENGTH = 31,
	FERRY_FIELD_SEGMENTS = 32,
	FERRY_FIELD_SHARED_CONNECTIONS = 33,
	FERRY_FIELD_SHARED_BUFFERS = 34,
	FERRY_FIELD_REGIONS = 35,
	FERRY_FIELD_PINNED_BYTES = 36,
	FERRY_FIELD_MEMLOCK = 37,	/* RLIMIT_MEMLOCK, in bytes */
	FERRY_FIELD_LENGTH = 38,
	FERRY_FIELD_BASE = 39,
	FERRY_FIELD_BUSY_POLL = 40,
	FERRY_FIELD_PAGES = 41,		/* for kernel modules only */
	FERRY_FIELD_TRAFFIC_CLASS = 42,
	FERRY_FIELD_IO_MODE = 43,
	FERRY_FIELD_DMABUF = 44,
	FERRY_FIELD_GRANTS = 45,	/* for kernel modules only */
	FERRY_FIELD_WINDOW = 46,
	FERRY_FIELD_PATHS = 47,
};

/* Whose limit was exceeded. */
enum ferry_limit_owner {
	FERRY_LIMIT_NONE = 0,		/* the value is wrong, not too large */
	FERRY_LIMIT_FERRY = 1,
	FERRY_LIMIT_DEVICE = 2,
	FERRY_LIMIT_PROTOCOL = 3,
	FERRY_LIMIT_USER = 4,		/* a quota, set by a module parameter */
};

/**
 * struct ferry_status - Result of FERRY_GET_STATUS, which works in any state
 * @size: Set by the caller to sizeof(struct ferry_status)
 * @state: An &enum ferry_state
 * @error: The positive errno that ended the connection, or 0
 * @cause: An &enum ferry_cause
 * @cause_code: Detail of @cause
 * @vendor_error: The device's own code for a failed completion. For
 *	%FERRY_CAUSE_MANAGER, the event's status: a reject reason or a negative errno.
 * @refused_field: The &enum ferry_field for which the calling thread's latest
 *	set-up ioctl on this file was refused, or 0
 * @limit_owner: An &enum ferry_limit_owner
 * @limit: The largest value that @refused_field may have
 * @config: What is in force, with the defaults filled in. On the paced wire,
 *	max_message is the smaller of the two sides'.
 * @sends_in_flight: Sends that the device holds
 * @backlog: Sends that wait for the device. On the paced wire, a run of small
 *	messages from one FERRY_SUBMIT counts as one.
 * @backlog_peak: The most that @backlog has been
 * @receives_posted: Buffers that the device can receive into
 * @unread_messages: Messages that have arrived and wait for read()
 * @next_message_size: Length of the first of them. If that is 0, read fails with
 *	ENOMSG and FERRY_REAP takes it.
 * @idle_ms: Time since the last message arrived, or since connecting
 * @sent_messages: Sends that completed with success
 * @sent_bytes: Their bytes
 * @failed_sends: Operations of any kind that failed or were cancelled
 * @received_messages: Messages, and WRITEs with an immediate value, that arrived.
 *	The device is asked, so none that came before the call is left out.
 * @received_bytes: Their bytes
 * @inline_sends: Sends whose data went to the device with the request
 * @doorbells: Chains of sends that were posted
 * @poll_runs: Runs of the tasklet
 * @budget_reached: Runs that used up &ferry_config.poll_budget
 * @resets: Times that FERRY_RESET took effect
 * @wire: An &enum ferry_wire
 * @ends: Bits of &enum ferry_end_flags
 * @credits: Data frames that the peer has room for, on the paced wire
 * @queued_requests: Requests that wait at a listener
 * @data_frames: SENDs that carried messages, which packing makes fewer than those
 * @control_frames: SENDs of the paced wire that carried none
 * @turned_away: Requests that a listener rejected by itself
 * @remote_operations: READs, WRITEs and atomics of ours that succeeded
 * @remote_bytes: Their bytes
 * @pinned_bytes: Memory that this file's regions pin, in whole pages
 * @regions: How many those are
 * @unreaped: Operations that have ended, and wait for FERRY_REAP
 * @confirmed_messages: A session's first messages, which the peer's kernel has.
 *	This and the fields after it are 0 for all but a session.
 * @confirmed_bytes: Their bytes
 * @unconfirmed_messages: Those that were accepted after them. Once the session
 *	has failed, any first part of these may have arrived.
 * @unconfirmed_bytes: Their bytes
 * @resent_bytes: What was sent again after the loss of a path
 * @paths_lost: Times that a path which was up has ended
 * @down_ms: For how long no path has been up, or 0
 * @paths: Paths that the session has, up or not
 * @paths_up: Those that are up
 *
 * A session counts its confirmed messages as sent. The depths in @config are
 * each path's, and what tells of queues, frames and polling is a sum over the
 * paths that are up.
 */
struct ferry_status {
	__u32 size;
	__u32 state;
	__u32 error;
	__u32 cause;
	__u32 cause_code;
	__u32 vendor_error;
	__u32 refused_field;
	__u32 limit_owner;
	__aligned_u64 limit;
	struct ferry_config config;
	__u32 sends_in_flight;
	__u32 backlog;
	__u32 backlog_peak;
	__u32 receives_posted;
	__u32 unread_messages;
	__u32 next_message_size;
	__aligned_u64 idle_ms;
	__aligned_u64 sent_messages;
	__aligned_u64 sent_bytes;
	__aligned_u64 failed_sends;
	__aligned_u64 received_messages;
	__aligned_u64 received_bytes;
	__aligned_u64 inline_sends;
	__aligned_u64 doorbells;
	__aligned_u64 poll_runs;
	__aligned_u64 budget_reached;
	__aligned_u64 resets;
	__u32 wire;
	__u32 ends;
	__u32 credits;
	__u32 queued_requests;
	__aligned_u64 data_frames;
	__aligned_u64 control_frames;
	__aligned_u64 turned_away;
	__aligned_u64 remote_operations;
	__aligned_u64 remote_bytes;
	__aligned_u64 pinned_bytes;
	__u32 regions;
	__u32 unreaped;
	__aligned_u64 confirmed_messages;
	__aligned_u64 confirmed_bytes;
	__aligned_u64 unconfirmed_messages;
	__aligned_u64 unconfirmed_bytes;
	__aligned_u64 resent_bytes;
	__aligned_u64 paths_lost;
	__aligned_u64 down_ms;
	__u32 paths;
	__u32 paths_up;
};

#define FERRY_GET_STATUS _IO(FERRY_IOCTL_TYPE, FERRY_CMD_GET_STATUS)

enum ferry_entry_flags {
	FERRY_ENTRY_KERNEL = 1 << 0,	/* a module owns it, and not a program */
	FERRY_ENTRY_FIXED = 1 << 1,	/* its addresses are GIDs, with port 0 */
	FERRY_ENTRY_ACCEPTED = 1 << 2,	/* it came from a listener */
	FERRY_ENTRY_CLOSED = 1 << 3,	/* its owner has closed it, and it drains */
	FERRY_ENTRY_UNRELIABLE = 1 << 4,
	FERRY_ENTRY_ASKED = 1 << 5,	/* the device answered FERRY_ASK_DEVICE */
	FERRY_ENTRY_LISTENER = 1 << 6,
	FERRY_ENTRY_SESSION = 1 << 7,	/* FERRY_ASK_PATHS lists its paths */
	FERRY_ENTRY_PATH = 1 << 8,	/* a connection that serves a session */
};

/**
 * struct ferry_survey_entry - One connection, session or listener
 * @id: Its number, which is not used again while Ferry is loaded. Tracepoints
 *	give the same.
 * @flags: Bits of &enum ferry_entry_flags
 * @state: An &enum ferry_state
 * @wire: An &enum ferry_wire
 * @uid: The user that it is charged to; 0 for a module
 * @pid: The process that made or accepted it, which may have ended. 0 for a
 *	module, or a process outside the caller's PID namespace.
 * @port: Number of the device's port, or 0
 * @owner: The name that this process had then, or the module's, padded with
 *	NULs. A process can choose any bytes.
 * @device: Name of the device, padded with NULs; empty if it has none, or none
 *	any more
 * @local: Our address, or all 0 while it is unknown
 * @peer: The peer's, or all 0
 * @qpn: Our queue pair number, or 0 if there has been no queue pair
 * @peer_qpn: The peer's, for a fixed connection or with %FERRY_ENTRY_ASKED
 * @peer_lid: The local identifier that FERRY_CONNECT was given
 * @expected_psn: With %FERRY_ENTRY_ASKED: the packet that the device waits for
 * @send_psn: With %FERRY_ENTRY_ASKED: the next that it sends
 * @path_mtu: With %FERRY_ENTRY_ASKED: in bytes
 * @error: The positive errno with which it last failed, or 0. Unlike the
 *	status, an entry keeps this and the next six fields after a reset.
 * @cause: As in &struct ferry_status
 * @cause_code: As in &struct ferry_status
 * @vendor_error: As in &struct ferry_status
 * @refused_field: For %FERRY_CAUSE_REFUSED, an &enum ferry_field
 * @limit_owner: As in &struct ferry_status
 * @limit: As in &struct ferry_status
 * @max_message: As in &ferry_status.config
 * @send_depth: As in &ferry_status.config
 * @recv_depth: As in &ferry_status.config
 * @max_backlog: The &ferry_config.backlog that is in force
 * @sends_in_flight: As in &struct ferry_status
 * @backlog: As in &struct ferry_status
 * @backlog_peak: As in &struct ferry_status
 * @receives_posted: As in &struct ferry_status
 * @credits: As in &struct ferry_status
 * @queued_requests: As in &struct ferry_status
 * @queue_length: The most requests that may wait at a listener
 * @peer_timeout_ms: As in &ferry_status.config
 * @idle_ms: As in &struct ferry_status
 * @sent_messages: As in &struct ferry_status
 * @sent_bytes: As in &struct ferry_status
 * @failed_sends: As in &struct ferry_status
 * @received_messages: As in &struct ferry_status
 * @received_bytes: As in &struct ferry_status
 * @remote_operations: As in &struct ferry_status
 * @remote_bytes: As in &struct ferry_status
 * @resets: As in &struct ferry_status
 * @turned_away: As in &struct ferry_status
 * @session: With %FERRY_ENTRY_PATH, the @id of its session
 * @path_index: With %FERRY_ENTRY_PATH, its &ferry_path_entry.index, or
 *	%FERRY_MAX_PATHS if the session has let go of it
 * @paths: As in &struct ferry_status
 * @paths_up: As in &struct ferry_status
 * @window: As in &ferry_status.config
 * @paths_lost: As in &struct ferry_status
 * @down_ms: As in &struct ferry_status
 * @unconfirmed_messages: As in &struct ferry_status
 * @unconfirmed_bytes: As in &struct ferry_status
 * @resent_bytes: As in &struct ferry_status
 */
struct ferry_survey_entry {
	__aligned_u64 id;
	__u32 flags;
	__u32 state;
	__u32 wire;
	__u32 uid;
	__u32 pid;
	__u32 port;
	__u8 owner[FERRY_NAME_SIZE];
	__u8 device[FERRY_NAME_SIZE];
	struct ferry_address local;
	struct ferry_address peer;
	__u32 qpn;
	__u32 peer_qpn;
	__u32 peer_lid;
	__u32 expected_psn;
	__u32 send_psn;
	__u32 path_mtu;
	__u32 error;
	__u32 cause;
	__u32 cause_code;
	__u32 vendor_error;
	__u32 refused_field;
	__u32 limit_owner;
	__aligned_u64 limit;
	__u32 max_message;
	__u32 send_depth;
	__u32 recv_depth;
	__u32 max_backlog;
	__u32 sends_in_flight;
	__u32 backlog;
	__u32 backlog_peak;
	__u32 receives_posted;
	__u32 credits;
	__u32 queued_requests;
	__u32 queue_length;
	__u32 peer_timeout_ms;
	__aligned_u64 idle_ms;
	__aligned_u64 sent_messages;
	__aligned_u64 sent_bytes;
	__aligned_u64 failed_sends;
	__aligned_u64 received_messages;
	__aligned_u64 received_bytes;
	__aligned_u64 remote_operations;
	__aligned_u64 remote_bytes;
	__aligned_u64 resets;
	__aligned_u64 turned_away;
	__aligned_u64 session;
	__u32 path_index;
	__u32 paths;
	__u32 paths_up;
	__u32 window;
	__aligned_u64 paths_lost;
	__aligned_u64 down_ms;
	__aligned_u64 unconfirmed_messages;
	__aligned_u64 unconfirmed_bytes;
	__aligned_u64 resent_bytes;
};

enum ferry_survey_flags {
	FERRY_ASK_DEVICE = 1 << 0,	/* may cost a firmware command for each entry */
	FERRY_ASK_GRANTS = 1 << 1,	/* takes no other flag */
	FERRY_ASK_PATHS = 1 << 2,	/* takes no other flag */
};

/**
 * struct ferry_path_entry - One path of a session, which may be down
 * @connection: The &ferry_survey_entry.id of the connection that serves it now,
 *	or that is being dialled for it, or 0
 * @joins: Times that it has come up
 * @index: Its place in the session. One-sided operations use path 0.
 * @state: %FERRY_STATE_CONNECTED if it is up, and else %FERRY_STATE_RECONNECTING
 * @local: Our address, or all 0 while it is unknown
 * @peer: The peer's, or all 0
 * @error: The positive errno with which it, or a dial for it, last failed, or 0
 * @cause: As in &struct ferry_status
 * @cause_code: As in &struct ferry_status
 * @vendor_error: As in &struct ferry_status
 */
struct ferry_path_entry {
	__aligned_u64 connection;
	__aligned_u64 joins;
	__u32 index;
	__u32 state;
	struct ferry_address local;
	struct ferry_address peer;
	__u32 error;
	__u32 cause;
	__u32 cause_code;
	__u32 vendor_error;
};

/**
 * struct ferry_grant - Memory that a connection's peer may reach
 * @base: The address by which the peer names the first byte
 * @length: In bytes
 * @rkey: The key that the peer must give
 * @rights: The remote bits of &enum ferry_region_flags
 */
struct ferry_grant {
	__aligned_u64 base;
	__aligned_u64 length;
	__u32 rkey;
	__u32 rights;
};

/**
 * struct ferry_survey - Argument of FERRY_SURVEY, which works in any state
 * @size: sizeof(struct ferry_survey)
 * @flags: Bits of &enum ferry_survey_flags
 * @start: The lowest &ferry_survey_entry.id to list
 * @entries: Address of an array of &struct ferry_survey_entry to fill
 * @entry_size: Size of one element; each entry is cut or zero-padded to it
 * @capacity: Elements, up to %FERRY_MAX_BATCH
 *
 * Lists the caller's connections, sessions and listeners in the file's network
 * namespace by rising id, or with CAP_NET_ADMIN over that namespace, everybody's.
 * Returns how many it wrote. If that is @capacity, call again with @start one
 * above the last id.
 *
 * With %FERRY_ASK_PATHS it fills the array with &struct ferry_path_entry instead,
 * for the session whose id is @start, or if that is all ones, for the file's own.
 * It is ENOENT if that is no session, and ERANGE if there are more paths than
 * @capacity.
 *
 * With %FERRY_ASK_GRANTS it fills the array with &struct ferry_grant instead,
 * for the connection whose id is @start. That needs CAP_NET_ADMIN, or is EPERM.
 * It is ENOENT unless that connection has a queue pair on RoCE or InfiniBand,
 * and ERANGE if there are more grants than @capacity.
 */
struct ferry_survey {
	__u32 size;
	__u32 flags;
	__aligned_u64 start;
	__aligned_u64 entries;
	__u32 entry_size;
	__u32 capacity;
};

#define FERRY_SURVEY _IO(FERRY_IOCTL_TYPE, FERRY_CMD_SURVEY)

/**
 * struct ferry_abort - Argument of FERRY_ABORT, which works in any state
 * @size: sizeof(struct ferry_abort)
 * @flags: Must be 0
 * @id: A &ferry_survey_entry.id that the caller may list
 *
 * Ends a connection or a session that has %FERRY_ENTRY_CLOSED, and gives up what
 * it has not delivered. One that is still open is EBUSY.
 */
struct ferry_abort {
	__u32 size;
	__u32 flags;
	__aligned_u64 id;
};

#define FERRY_ABORT _IO(FERRY_IOCTL_TYPE, FERRY_CMD_ABORT)

#endif /* _UAPI_RDMA_FERRY_H */

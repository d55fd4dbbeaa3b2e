/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Ferry for kernel modules in C. Documentation/c-api.rst has the rules and an
 * example, and Documentation/abi.rst the meaning of each errno.
 *
 * Structures gain members in later releases, and 0 or NULL always asks for the
 * default. So zero them, or use designated initializers.
 *
 * "Any context" is wherever a spinlock_t may be taken: in an interrupt handler,
 * with interrupts off and in Ferry's callbacks, but not under a raw spinlock or
 * in an NMI. Such a function neither sleeps nor allocates.
 */
#ifndef _RDMA_FERRY_H
#define _RDMA_FERRY_H

#include <linux/init.h>
#include <linux/socket.h>
#include <linux/types.h>
#include <uapi/rdma/ferry.h>

struct bio;
struct device;
struct module;
struct net;
struct page;
struct scatterlist;

struct ferry_buf;
struct ferry_caller;
struct ferry_client;
struct ferry_conn;
struct ferry_device;
struct ferry_domain;
struct ferry_listener;
struct ferry_mem;
struct ferry_mr;
struct ferry_ranges;
struct ferry_request;
struct ferry_server;

/* Clients and devices */

/**
 * struct ferry_client_ops - What a client is told. Every member is optional.
 * @device_added: A device has come, or was present at registration
 * @device_removed: A device is going, or the client is being unregistered. Its
 *	connections end by themselves, and the callee need not wait for that.
 *
 * Both may sleep, and must not register or unregister a client. The device is
 * valid from the first call until the second returns.
 */
struct ferry_client_ops {
	void (*device_added)(struct ferry_client *client, struct ferry_device *dev, void *ctx);
	void (*device_removed)(struct ferry_client *client, struct ferry_device *dev, void *ctx);
};

struct ferry_client *__ferry_client_register(struct module *owner,
					     const struct ferry_client_ops *ops, void *ctx);

/**
 * ferry_client_register() - Make a client, which owns listeners and connections
 * @ops: Callbacks, which are copied, or NULL
 * @ctx: For the callbacks
 *
 * Context: Sleeps.
 * Return: The client, or an ERR_PTR().
 */
#define ferry_client_register(ops, ctx) __ferry_client_register(THIS_MODULE, ops, ctx)

/**
 * ferry_client_unregister() - End all that a client has, and free it
 * @client: The client, or NULL
 *
 * Its listeners stop, and its connections get a second to deliver what they
 * have accepted. Its calls are cancelled, both those that it makes and those
 * that it serves. On return every callback has been made and has returned.
 * Handles that the caller still holds stay valid, and must still be given up.
 *
 * Context: Sleeps. Not from a callback.
 */
void ferry_client_unregister(struct ferry_client *client);

/**
 * ferry_device_get() - Take a reference, which does not delay the device's removal
 * @dev: The device
 *
 * Context: Any context.
 * Return: @dev.
 */
struct ferry_device *ferry_device_get(struct ferry_device *dev);

/**
 * ferry_device_put() - Give up a reference
 * @dev: The device, or NULL
 *
 * Context: Any context.
 */
void ferry_device_put(struct ferry_device *dev);

/**
 * ferry_device_name() - Read a device's name
 * @dev: The device
 * @name: Room for %FERRY_NAME_SIZE bytes
 *
 * Context: Sleeps.
 * Return: 0, or -ENODEV after its removal.
 */
int ferry_device_name(struct ferry_device *dev, char *name);

/**
 * ferry_device_parent() - Find the hardware behind a device
 * @dev: The device
 *
 * Context: Sleeps.
 * Return: A reference for put_device(), NULL if there is none, or an ERR_PTR().
 */
struct device *ferry_device_parent(struct ferry_device *dev);

/**
 * ferry_device_vectors() - Count a device's completion vectors
 * @dev: The device
 *
 * Context: Any context.
 * Return: At least 1.
 */
u32 ferry_device_vectors(struct ferry_device *dev);

/**
 * ferry_device_features() - Ask what a device can do
 * @dev: The device
 *
 * Context: Any context.
 * Return: Bits of &enum ferry_features.
 */
u32 ferry_device_features(struct ferry_device *dev);

/**
 * ferry_list_ports() - List the ports that a namespace may use
 * @net: The namespace, or NULL for the initial one
 * @ports: An array to fill
 * @capacity: Its elements, which may be 0
 *
 * Context: Sleeps.
 * Return: How many exist, which may be more than @capacity, or a negative errno.
 */
int ferry_list_ports(struct net *net, struct ferry_port *ports, unsigned int capacity);

/**
 * ferry_list_gids() - List the source addresses that a namespace may use
 * @net: The namespace, or NULL for the initial one
 * @gids: An array to fill
 * @capacity: Its elements, which may be 0
 *
 * Context: Sleeps.
 * Return: How many exist, which may be more than @capacity, or a negative errno.
 */
int ferry_list_gids(struct net *net, struct ferry_gid *gids, unsigned int capacity);

/* Receiving */

/**
 * enum ferry_msg_kind - What has arrived
 * @FERRY_MSG_PLAIN: A message
 * @FERRY_MSG_IMMEDIATE: A message with an immediate value
 * @FERRY_MSG_INVALIDATED: A message that has invalidated a key of ours
 * @FERRY_MSG_WRITTEN: No bytes, but news of a WRITE with an immediate value
 */
enum ferry_msg_kind {
	FERRY_MSG_PLAIN,
	FERRY_MSG_IMMEDIATE,
	FERRY_MSG_INVALIDATED,
	FERRY_MSG_WRITTEN,
};

/**
 * struct ferry_msg - A message in its receive buffer. Only Ferry makes these.
 * @list: For whoever keeps the message
 * @len: Its bytes
 * @kind: What it is
 * @value: The immediate value in host order, or the key that was invalidated
 * @written: The length of the WRITE, for %FERRY_MSG_WRITTEN
 */
struct ferry_msg {
	struct list_head list;
	size_t len;
	enum ferry_msg_kind kind;
	u32 value;
	u32 written;
};

/**
 * enum ferry_verdict - What &ferry_conn_ops.received did with a message
 * @FERRY_MSG_DONE: It has finished with it
 * @FERRY_MSG_KEEP: It keeps it, until ferry_msg_finish()
 */
enum ferry_verdict {
	FERRY_MSG_DONE,
	FERRY_MSG_KEEP,
};

/**
 * ferry_msg_read() - Copy from a message
 * @msg: The message
 * @offset: Where to start
 * @to: Where to copy to
 * @len: Bytes
 *
 * Context: Any context.
 * Return: 0, or -EMSGSIZE if the message is too short.
 */
int ferry_msg_read(const struct ferry_msg *msg, size_t offset, void *to, size_t len);

/**
 * ferry_msg_data() - Look at a message in place
 * @msg: The message
 * @offset: Where to look
 * @len: Set to the bytes that are contiguous from there, which need not be all
 *
 * Context: Any context.
 * Return: Their address, at any alignment, or NULL at the message's end.
 */
const void *ferry_msg_data(const struct ferry_msg *msg, size_t offset, size_t *len);

/**
 * ferry_msg_finish() - Finish with a message that was kept
 * @msg: From ferry_recv(), or kept by &ferry_conn_ops.received
 *
 * The paced wire packs small messages, and who keeps one keeps those behind it
 * in its buffer. After the last, the buffer goes back to the device. So loop::
 *
 *	for (; msg; msg = ferry_msg_finish(msg))
 *		handle(msg);
 *
 * Take it off your list first. A kept message outlives its connection, its
 * client and its device.
 *
 * Context: Any context.
 * Return: The next message, which the caller now keeps, or NULL.
 */
struct ferry_msg *__must_check ferry_msg_finish(struct ferry_msg *msg);

/**
 * ferry_recv() - Wait for a message, where &ferry_conn_ops.received is NULL
 * @conn: The connection
 * @timeout_ms: How long to wait; 0 is for ever
 *
 * Context: Sleeps, and a signal ends the wait.
 * Return: A message for ferry_msg_finish(), or NULL after the peer's last. Else
 * an ERR_PTR(): -ETIME, -EINVAL if a callback takes the messages, or what ended
 * the connection.
 */
struct ferry_msg *ferry_recv(struct ferry_conn *conn, u32 timeout_ms);

/* Making connections */

/**
 * struct ferry_conn_ops - What a connection tells. Every member is optional.
 * @received: A message has arrived. Must return an &enum ferry_verdict. Kept
 *	messages hold their buffers, which holds the peer back. Without this
 *	member, messages wait for ferry_recv().
 * @state_changed: The state, or the end of a direction, may have changed. A
 *	failure shows only after every message and every &ferry_io.done. It
 *	also comes after closing with operations left: finish the messages that
 *	you keep then, since a peer that waits for room may not read.
 * @has_room: There is room again, after a post or a grant failed with -EAGAIN
 * @release: The last call, once the connection has been closed or has failed
 *	for good. It may sleep, and free @ctx, but not wait for other work or
 *	connections. It may run inside the function that makes the connection,
 *	whose caller must hold no lock that it takes.
 *
 * All but @release come one at a time, also with &ferry_io.done, in atomic
 * context and perhaps with interrupts off. They may post and close. Any of them
 * may come before the function that makes the connection has returned. If that
 * function fails, @release is not called, and nothing is after its return.
 */
struct ferry_conn_ops {
	int (*received)(struct ferry_conn *conn, struct ferry_msg *msg, void *ctx);
	void (*state_changed)(struct ferry_conn *conn, void *ctx);
	void (*has_room)(struct ferry_conn *conn, void *ctx);
	void (*release)(void *ctx);
};

/**
 * struct ferry_owner - Whose a new connection is
 * @ops: Callbacks, which are copied
 * @ctx: For the callbacks. It may be freed in &ferry_conn_ops.release, or once
 *	ferry_close_wait() or ferry_client_unregister() has returned.
 * @domain: The domain to join, on the same device. Default: one of its own.
 */
struct ferry_owner {
	const struct ferry_conn_ops *ops;
	void *ctx;
	struct ferry_domain *domain;
};

/**
 * struct ferry_conn_attr - Sizes and times of a connection
 * @max_message: Largest message in either direction. Default 65536.
 * @send_depth: Operations that the device holds at once. Default 128, or fewer
 *	to stay within 4 MiB.
 * @recv_depth: Receive buffers. Default as for @send_depth.
 * @backlog: Operations that may wait for the device. Default as for @send_depth.
 * @poll_budget: Completions of each queue that one run of the tasklet handles.
 *	Default 64.
 * @linger_ms: After closing, give up what is unsent when nothing has completed
 *	for this long. Default: go on for as long as the peer lives.
 * @peer_timeout_ms: A silent link fails within this time. Default 15000 by
 *	address. A fixed connection is probed only if this is set.
 * @max_segments: Ranges in one operation. Default 4, or the device's limit.
 * @max_pages: Pages that one operation on &ferry_io.page or &ferry_io.sgl may
 *	touch. Default: no such operations.
 * @max_grants: How many of ferry_grant() may be out at once, up to 4096. It needs
 *	@max_pages and %FERRY_CAN_LOCAL_INVALIDATE. Default: none.
 * @vector: The completion vector, modulo the device's, if @use_vector is set
 * @use_vector: Else connections are spread over the vectors
 * @raw: By address: neither offer nor accept the paced wire
 * @unreliable: Fixed: a UC queue pair, which has no resends, READs or atomics
 * @receive_only: Fixed: stop at RTR, and send nothing
 */
struct ferry_conn_attr {
	u32 max_message;
	u32 send_depth;
	u32 recv_depth;
	u32 backlog;
	u32 poll_budget;
	u32 linger_ms;
	u32 peer_timeout_ms;
	u32 max_segments;
	u32 max_pages;
	u32 vector;
	bool use_vector;
	bool raw;
	bool unreliable;
	bool receive_only;
	u32 max_grants;
};

/**
 * enum ferry_step - The steps of connecting a programmed endpoint, in order
 * @FERRY_STEP_NONE: The failure is of something else
 * @FERRY_STEP_HOST: Making or resetting the host's queue pair
 * @FERRY_STEP_CREATE: &ferry_remote_ops.create
 * @FERRY_STEP_ADDRESS: Checking the address that it gave
 * @FERRY_STEP_ACTIVATE: &ferry_remote_ops.activate
 * @FERRY_STEP_CONNECT: Taking the host's queue pair to RTS
 */
enum ferry_step {
	FERRY_STEP_NONE,
	FERRY_STEP_HOST,
	FERRY_STEP_CREATE,
	FERRY_STEP_ADDRESS,
	FERRY_STEP_ACTIVATE,
	FERRY_STEP_CONNECT,
};

/**
 * struct ferry_refusal - What lies behind an errno. Set only on failure.
 * @field: The value that was refused, if it was one
 * @limit_owner: Whose limit that exceeds, if any
 * @limit: The largest value that is allowed
 * @step: Where a programmed endpoint failed
 */
struct ferry_refusal {
	enum ferry_field field;
	enum ferry_limit_owner limit_owner;
	u64 limit;
	enum ferry_step step;
};

/**
 * struct ferry_dial_attr - Where to connect to
 * @net: The namespace. Default: the initial one.
 * @peer: An IPv4 or IPv6 address, with an rdma_cm port
 * @local: Where to connect from. Default: the routing table's choice.
 * @timeout_ms: For the whole attempt. Default 10000.
 * @private_data: For the listener
 * @private_len: Up to %FERRY_MAX_DIAL_DATA, less %FERRY_HELLO_SIZE unless raw
 * @use_traffic_class: Use @traffic_class, even if it is 0
 * @traffic_class: As &ferry_dial.traffic_class
 */
struct ferry_dial_attr {
	struct net *net;
	const struct sockaddr *peer;
	const struct sockaddr *local;
	u32 timeout_ms;
	const void *private_data;
	size_t private_len;
	bool use_traffic_class;
	u8 traffic_class;
};

/**
 * ferry_dial() - Start to connect by address
 * @client: The client
 * @dial: Where to
 * @attr: Sizes and times, or NULL
 * @owner: Callbacks and domain, or NULL
 * @why: Filled in on failure, or NULL
 *
 * &ferry_conn_ops.state_changed or ferry_wait_connected() tells the outcome.
 *
 * Context: Sleeps, but not for the peer.
 * Return: A reference for ferry_conn_put(), or an ERR_PTR().
 */
struct ferry_conn *ferry_dial(struct ferry_client *client, const struct ferry_dial_attr *dial,
			      const struct ferry_conn_attr *attr, const struct ferry_owner *owner,
			      struct ferry_refusal *why);

/**
 * ferry_wait_connected() - Wait until connecting has succeeded or failed
 * @conn: The connection
 *
 * Context: Sleeps, and a signal ends the wait.
 * Return: 0, or a negative errno.
 */
int ferry_wait_connected(struct ferry_conn *conn);

/**
 * struct ferry_listen_attr - Where to listen, and who answers
 * @net: The namespace. Default: the initial one.
 * @local: One address or a wildcard; port 0 takes any free port
 * @request: Required. Calls ferry_accept() or ferry_reject(); if it does neither,
 *	the request is rejected. @req is valid until it returns. It may sleep,
 *	but the device's removal waits for it.
 * @ctx: For @request
 * @queue_length: Requests that may wait; more are rejected. Default 128.
 * @shared: Let the paced connections of a device borrow their receive buffers
 *	from one pool
 * @shared_connections: The most on one such pool. Default 1024.
 * @shared_buffers: The buffers that it lends to busy connections. Default 256.
 * @use_traffic_class: Use @traffic_class, even if it is 0
 * @traffic_class: As &ferry_listen.traffic_class
 */
struct ferry_listen_attr {
	struct net *net;
	const struct sockaddr *local;
	void (*request)(struct ferry_request *req, void *ctx);
	void *ctx;
	u32 queue_length;
	bool shared;
	u32 shared_connections;
	u32 shared_buffers;
	bool use_traffic_class;
	u8 traffic_class;
};

/**
 * ferry_listen() - Listen for requests to connect
 * @client: The client
 * @listen: Where, and who answers
 * @attr: Sizes and times of its connections, or NULL
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps.
 * Return: A listener for ferry_listener_free(), or an ERR_PTR().
 */
struct ferry_listener *ferry_listen(struct ferry_client *client,
				    const struct ferry_listen_attr *listen,
				    const struct ferry_conn_attr *attr, struct ferry_refusal *why);

/**
 * ferry_listener_address() - Read a listener's address, with the port that it got
 * @listener: The listener
 * @local: Filled in
 *
 * Context: Any context.
 */
void ferry_listener_address(struct ferry_listener *listener, struct sockaddr_storage *local);

/**
 * ferry_listener_free() - Stop listening. The accepted connections live on.
 * @listener: The listener, or NULL
 *
 * Context: Sleeps until &ferry_listen_attr.request has returned, so not from there.
 */
void ferry_listener_free(struct ferry_listener *listener);

/**
 * struct ferry_ends - The two ends of a connection by address
 * @local: Our address, or %AF_UNSPEC while it is unknown
 * @peer: The peer's
 * @private_data: What the peer sent with its request, acceptance or rejection
 */
struct ferry_ends {
	struct sockaddr_storage local;
	struct sockaddr_storage peer;
	struct ferry_private private_data;
};

/**
 * ferry_request_ends() - Find out who asks whom
 * @req: The request
 * @ends: Filled in
 *
 * Return: 0, or -EALREADY if it has been answered.
 */
int ferry_request_ends(struct ferry_request *req, struct ferry_ends *ends);

/**
 * ferry_request_device() - Find the device that a request came in on
 * @req: The request
 *
 * Return: The device, which is valid as long as @req is.
 */
struct ferry_device *ferry_request_device(struct ferry_request *req);

/**
 * struct ferry_accept_attr - How to accept a request
 * @private_data: For the peer
 * @private_len: Up to %FERRY_MAX_ACCEPT_DATA, less %FERRY_HELLO_SIZE if paced
 * @vector: The completion vector, if @use_vector is set
 * @use_vector: Else it is the listener's choice
 */
struct ferry_accept_attr {
	const void *private_data;
	size_t private_len;
	u32 vector;
	bool use_vector;
};

/**
 * ferry_accept() - Accept a request. The connection may still be connecting.
 * @req: The request
 * @accept: How, or NULL
 * @owner: Callbacks and domain, or NULL
 * @why: Filled in on failure, or NULL
 *
 * Too much private data leaves the request unanswered.
 *
 * Context: Sleeps.
 * Return: A reference for ferry_conn_put(), or an ERR_PTR(): -EALREADY if the
 * request has been answered.
 */
struct ferry_conn *ferry_accept(struct ferry_request *req, const struct ferry_accept_attr *accept,
				const struct ferry_owner *owner, struct ferry_refusal *why);

/**
 * ferry_reject() - Reject a request
 * @req: The request
 * @reason: For the peer
 * @len: Up to %FERRY_MAX_REJECT_DATA
 *
 * Context: Sleeps.
 * Return: 0, -EALREADY, or -ERANGE, which leaves the request unanswered.
 */
int ferry_reject(struct ferry_request *req, const void *reason, size_t len);

/**
 * struct ferry_source_attr - The local end of a fixed or programmed connection
 * @net: The namespace. Default: the initial one.
 * @device: The name of the device. Default: the first that fits.
 * @port: The number of the port. Default: the first that fits.
 * @ip: Use the RoCE v2 GID of this local address. Default: the port's own GID.
 * @gid_index: Use this entry of the GID table, if @use_gid_index is set
 * @use_gid_index: Not together with @ip
 */
struct ferry_source_attr {
	struct net *net;
	const char *device;
	u32 port;
	const struct sockaddr *ip;
	u32 gid_index;
	bool use_gid_index;
};

/**
 * ferry_create_fixed() - Make an idle connection, for ferry_connect()
 * @client: The client
 * @source: The local end, or NULL
 * @attr: Sizes and times, or NULL
 * @owner: Callbacks and domain, or NULL
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps.
 * Return: A reference for ferry_conn_put(), or an ERR_PTR().
 */
struct ferry_conn *ferry_create_fixed(struct ferry_client *client,
				      const struct ferry_source_attr *source,
				      const struct ferry_conn_attr *attr,
				      const struct ferry_owner *owner, struct ferry_refusal *why);

/**
 * ferry_get_endpoint() - Read what the peer of a fixed connection must know
 * @conn: The connection
 * @endpoint: Filled in
 *
 * Context: Sleeps.
 * Return: 0, or a negative errno.
 */
int ferry_get_endpoint(struct ferry_conn *conn, struct ferry_endpoint *endpoint);

/**
 * ferry_connect() - Connect an idle fixed connection. On failure it stays idle.
 * @conn: The connection
 * @peer: The far end and the way there. Its size member is not looked at.
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps.
 * Return: 0, or a negative errno.
 */
int ferry_connect(struct ferry_conn *conn, const struct ferry_connect *peer,
		  struct ferry_refusal *why);

/**
 * ferry_reset() - Make a fixed connection idle, with the same queue pair number
 * @conn: The connection
 *
 * Operations that have not ended come back with -ECANCELED.
 *
 * Context: Sleeps.
 * Return: 0, or a negative errno.
 */
int ferry_reset(struct ferry_conn *conn);

/**
 * struct ferry_remote_qp - What the far queue pair of a programmed endpoint needs
 * @host_qpn: The host's queue pair number
 * @host_gid: Its GID
 * @host_mac: Its Ethernet address
 * @vlan: The VLAN, or %FERRY_NO_VLAN
 * @pkey: The partition key
 * @host_send_psn: The first packet sequence number that the host sends
 * @remote_send_psn: The first that the far end must send
 * @mtu: The path MTU in bytes
 * @retry_count: Resends before a failure
 * @rnr_retry: Resends while the host has no receive posted
 * @traffic_class: The IP header's DSCP and ECN byte
 * @shell: As in &struct ferry_program
 */
struct ferry_remote_qp {
	u32 host_qpn;
	u8 host_gid[16];
	u8 host_mac[6];
	u16 vlan;
	u16 pkey;
	u32 host_send_psn;
	u32 remote_send_psn;
	u32 mtu;
	u8 retry_count;
	u8 rnr_retry;
	u8 traffic_class;
	bool shell;
};

/**
 * struct ferry_remote_addr - Where a far queue pair is
 * @qpn: Its number
 * @gid: Its GID
 * @mac: The next hop's Ethernet address
 */
struct ferry_remote_addr {
	u32 qpn;
	u8 gid[16];
	u8 mac[6];
};

/**
 * struct ferry_remote_ops - How to program a far queue pair
 * @create: Required. Make it, inactive, and fill in @addr. Returns 0, or a
 *	negative errno with nothing left behind.
 * @activate: Let it send and receive. Returns 0 or a negative errno.
 * @deactivate: Undo an @activate that succeeded
 * @destroy: Undo a @create that succeeded
 *
 * The calls may sleep, come one at a time, and get &ferry_owner.ctx. The last
 * two come when a later step fails, and when the connection fails, is reset or
 * is closed; always before &ferry_conn_ops.release. None may reconnect its own
 * connection, or wait for its end.
 */
struct ferry_remote_ops {
	int (*create)(const struct ferry_remote_qp *qp, struct ferry_remote_addr *addr, void *ctx);
	int (*activate)(void *ctx);
	void (*deactivate)(void *ctx);
	void (*destroy)(void *ctx);
};

/**
 * struct ferry_program - A programmed endpoint
 * @source: The local end
 * @ops: Required, and copied
 * @path: The way there. The GID, the number and the MAC come from
 *	&ferry_remote_ops.create, and recv_psn is what the far end sends from.
 * @shell: The far queue pair is for the device's shell, and not the user's sandbox
 */
struct ferry_program {
	struct ferry_source_attr source;
	const struct ferry_remote_ops *ops;
	struct ferry_connect path;
	bool shell;
};

/**
 * ferry_create_programmed() - Make both queue pairs and connect them
 * @client: The client
 * @program: The endpoint
 * @attr: Sizes and times, or NULL
 * @owner: Callbacks and domain, or NULL
 * @why: Filled in on failure, or NULL
 *
 * A step that fails undoes those before it.
 *
 * Context: Sleeps.
 * Return: A reference for ferry_conn_put(), or an ERR_PTR().
 */
struct ferry_conn *ferry_create_programmed(struct ferry_client *client,
					   const struct ferry_program *program,
					   const struct ferry_conn_attr *attr,
					   const struct ferry_owner *owner,
					   struct ferry_refusal *why);

/**
 * ferry_reconnect() - Reset a programmed endpoint, and do all its steps again
 * @conn: The connection
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps.
 * Return: 0, or a negative errno, after which it may be tried again.
 */
int ferry_reconnect(struct ferry_conn *conn, struct ferry_refusal *why);

/* Watching and ending connections */

/**
 * ferry_conn_get() - Take a reference, which keeps the handle valid
 * @conn: The connection. A callback's argument is valid until it returns.
 *
 * Context: Any context.
 * Return: @conn.
 */
struct ferry_conn *ferry_conn_get(struct ferry_conn *conn);

/**
 * ferry_conn_put() - Give up a reference
 * @conn: The connection, or NULL
 *
 * This does not close it. A connection with no reference lives until a callback
 * closes it, it fails for good, or its client is unregistered.
 *
 * Context: Any context.
 */
void ferry_conn_put(struct ferry_conn *conn);

/**
 * ferry_conn_state() - Read a connection's state
 * @conn: The connection
 *
 * Context: Any context.
 * Return: One from %FERRY_STATE_IDLE to %FERRY_STATE_FAILED.
 */
enum ferry_state ferry_conn_state(struct ferry_conn *conn);

/**
 * ferry_conn_error() - Find out what ended a connection
 * @conn: The connection
 *
 * Context: Any context.
 * Return: A negative errno in %FERRY_STATE_FAILED, and else 0.
 */
int ferry_conn_error(struct ferry_conn *conn);

/**
 * ferry_get_status() - Read the state, the cause of a failure and the counters
 * @conn: The connection
 * @status: Filled in. What only an open file has is 0.
 *
 * Context: Any context.
 */
void ferry_get_status(struct ferry_conn *conn, struct ferry_status *status);

/**
 * ferry_conn_ends() - Read the addresses of a connection by address
 * @conn: The connection
 * @ends: Filled in
 *
 * Context: Sleeps.
 * Return: 0, or -EBADFD for another kind of connection.
 */
int ferry_conn_ends(struct ferry_conn *conn, struct ferry_ends *ends);

/**
 * ferry_shutdown() - End our direction of the paced wire, after what was posted
 * @conn: The connection
 * @until: How long to wait
 *
 * Context: Any context with %FERRY_UNTIL_QUEUED. Else it sleeps, and a signal
 * ends the wait.
 * Return: 0, -ENOPROTOOPT on the raw wire, or another negative errno.
 */
int ferry_shutdown(struct ferry_conn *conn, enum ferry_shutdown_wait until);

/**
 * ferry_acknowledge_end() - Tell the peer that all up to its shutdown is dealt with
 * @conn: A connection whose status has %FERRY_INPUT_ENDED
 *
 * Context: Any context.
 */
void ferry_acknowledge_end(struct ferry_conn *conn);

/**
 * ferry_close() - End a connection without waiting. It may be called again.
 * @conn: The connection, whose handle stays valid
 *
 * What was posted goes on for as long as the peer lives, or within
 * &ferry_conn_attr.linger_ms, and comes back as usual. &ferry_conn_ops.release
 * follows.
 *
 * Context: Any context.
 */
void ferry_close(struct ferry_conn *conn);

/**
 * ferry_close_wait() - Close a connection, and wait for its last callback
 * @conn: The connection, whose handle stays valid
 *
 * Context: Sleeps. Not from one of the connection's callbacks.
 */
void ferry_close_wait(struct ferry_conn *conn);

/* Buffers */

/**
 * ferry_buf_alloc() - Allocate and map a buffer, to post again and again
 * @conn: A connection that has its device. The buffer serves any on that device.
 * @size: Up to &ferry_conn_attr.max_message. The length starts at 0.
 *
 * A buffer outlives its connection and its device. It has one user at a time,
 * and while it is posted that is Ferry.
 *
 * Context: Sleeps.
 * Return: A buffer for ferry_buf_free(), or an ERR_PTR().
 */
struct ferry_buf *ferry_buf_alloc(struct ferry_conn *conn, size_t size);

/**
 * ferry_buf_free() - Free a buffer
 * @buf: The buffer, or NULL
 *
 * Context: Any context.
 * Return: 0, or -EBUSY if it is posted, and then it is not freed. Here and in
 * the other calls, that is a guard against mistakes and no lock: a call must not
 * race with the end of the operation.
 */
int ferry_buf_free(struct ferry_buf *buf);

/**
 * ferry_buf_len() - Read how many bytes an operation takes from a buffer, or fills
 * @buf: The buffer
 *
 * Context: Any context.
 * Return: The length, or -EBUSY if it is posted.
 */
ssize_t ferry_buf_len(struct ferry_buf *buf);

/**
 * ferry_buf_set_len() - Set the length, and leave the bytes as they are
 * @buf: The buffer
 * @len: Up to its size
 *
 * Context: Any context.
 * Return: 0, -EMSGSIZE, or -EBUSY if it is posted.
 */
int ferry_buf_set_len(struct ferry_buf *buf, size_t len);

/**
 * ferry_buf_append() - Copy to the end of a buffer, which grows longer
 * @buf: The buffer
 * @from: Where to copy from
 * @len: Bytes
 *
 * Context: Any context.
 * Return: 0, -EMSGSIZE with nothing changed, or -EBUSY if it is posted.
 */
int ferry_buf_append(struct ferry_buf *buf, const void *from, size_t len);

/**
 * ferry_buf_read() - Copy from a buffer
 * @buf: The buffer
 * @offset: Where to start
 * @to: Where to copy to
 * @len: Bytes
 *
 * Context: Any context.
 * Return: 0, -EMSGSIZE past its length, or -EBUSY if it is posted.
 */
int ferry_buf_read(struct ferry_buf *buf, size_t offset, void *to, size_t len);

/**
 * ferry_buf_data() - Read or write a buffer in place, until it is posted
 * @buf: The buffer
 * @offset: Where, within its length
 * @len: Set to the bytes that are contiguous from there. A buffer of up to 1024
 *	bytes, or whose size is a power of two up to 256 KiB, is in one piece.
 *
 * Context: Any context.
 * Return: Their address, or NULL at the end of its length or if it is posted.
 */
void *ferry_buf_data(struct ferry_buf *buf, size_t offset, size_t *len);

/* Domains and regions */

/**
 * ferry_domain_alloc() - Make a domain, for connections that share regions
 * @dev: The device
 *
 * The peer of any connection in a domain can reach every region in it.
 *
 * Context: Sleeps.
 * Return: A handle for ferry_domain_put(), or an ERR_PTR().
 */
struct ferry_domain *ferry_domain_alloc(struct ferry_device *dev);

/**
 * ferry_conn_domain() - Get a connection's domain
 * @conn: The connection
 *
 * Context: Sleeps.
 * Return: A new handle for ferry_domain_put(), or an ERR_PTR(): -ENOTCONN until
 * the connection has its device, or what ended it.
 */
struct ferry_domain *ferry_conn_domain(struct ferry_conn *conn);

/**
 * ferry_domain_device() - Find a domain's device
 * @domain: The domain
 *
 * Context: Any context.
 * Return: The device, which is valid as long as @domain is.
 */
struct ferry_device *ferry_domain_device(struct ferry_domain *domain);

/**
 * ferry_domain_put() - Give up a handle of a domain
 * @domain: The handle, or NULL
 *
 * The regions are revoked after the last handle and the last connection.
 *
 * Context: Sleeps.
 */
void ferry_domain_put(struct ferry_domain *domain);

/**
 * ferry_mem_alloc() - Allocate zeroed pages that a peer may be given access to
 * @dev: The device
 * @size: Rounded up to whole pages
 *
 * Context: Sleeps.
 * Return: Memory for ferry_mem_put(), or an ERR_PTR().
 */
struct ferry_mem *ferry_mem_alloc(struct ferry_device *dev, size_t size);

/**
 * ferry_mem_put() - Give up memory. It stays while a region or an operation needs it.
 * @mem: The memory, or NULL
 *
 * Context: Any context.
 */
void ferry_mem_put(struct ferry_mem *mem);

/**
 * ferry_mem_read() - Copy from memory. A WRITE under way may show in part.
 * @mem: The memory
 * @offset: Where to start
 * @to: Where to copy to
 * @len: Bytes
 *
 * Context: Any context.
 * Return: 0, or -ERANGE past the end.
 */
int ferry_mem_read(struct ferry_mem *mem, size_t offset, void *to, size_t len);

/**
 * ferry_mem_write() - Copy to memory
 * @mem: The memory
 * @offset: Where to start
 * @from: Where to copy from
 * @len: Bytes
 *
 * Context: Any context.
 * Return: 0, or -ERANGE past the end.
 */
int ferry_mem_write(struct ferry_mem *mem, size_t offset, const void *from, size_t len);

/**
 * struct ferry_mr_attr - A region to register
 * @mem: Its memory
 * @offset: Where in that it starts, at a multiple of &ferry_port.region_alignment
 * @len: Bytes, at least 1
 * @flags: Bits of &enum ferry_region_flags
 * @base: With %FERRY_SET_BASE, the peer's address of the first byte, which must
 *	have the page offset of @offset. Default: just that page offset. A
 *	provider that Ferry does not know takes none, and uses the DMA address.
 */
struct ferry_mr_attr {
	struct ferry_mem *mem;
	size_t offset;
	size_t len;
	u32 flags;
	u64 base;
};

/**
 * ferry_domain_register() - Make a region, whether or not any connection is up
 * @domain: The domain
 * @attr: The region
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps.
 * Return: A region for ferry_mr_free(), or an ERR_PTR(): -EOPNOTSUPP on iWARP,
 * which needs ferry_conn_register().
 */
struct ferry_mr *ferry_domain_register(struct ferry_domain *domain,
				       const struct ferry_mr_attr *attr,
				       struct ferry_refusal *why);

/**
 * ferry_conn_register() - Make a region in a connection's domain, on any device
 * @conn: The connection. On iWARP it must be connected.
 * @attr: The region
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps.
 * Return: A region for ferry_mr_free(), or an ERR_PTR().
 */
struct ferry_mr *ferry_conn_register(struct ferry_conn *conn, const struct ferry_mr_attr *attr,
				     struct ferry_refusal *why);

/**
 * struct ferry_remote - A place in a peer's memory
 * @addr: The address, counted as the peer's region counts
 * @rkey: The region's key
 */
struct ferry_remote {
	u64 addr;
	u32 rkey;
};

/**
 * ferry_mr_remote() - Find out how the peer names a region's first byte
 * @mr: The region
 * @remote: Filled in. The key is 0 if the peer has no rights.
 *
 * Context: Any context.
 */
void ferry_mr_remote(struct ferry_mr *mr, struct ferry_remote *remote);

/**
 * ferry_mr_free() - Revoke a region. On return no operation starts on it.
 * @mr: The region, or NULL
 *
 * One of our own that is still unfinished may fail, and end its connection.
 *
 * Context: Sleeps.
 */
void ferry_mr_free(struct ferry_mr *mr);

/**
 * struct ferry_range - A part of a region of ours
 * @mr: The region
 * @offset: From its start
 * @len: Bytes
 */
struct ferry_range {
	struct ferry_mr *mr;
	size_t offset;
	size_t len;
};

/**
 * ferry_ranges_alloc() - Prepare a list of ranges, to post again and again
 * @ranges: The ranges, which are copied
 * @count: From 1 to %FERRY_MAX_SEGMENTS
 *
 * Context: Sleeps.
 * Return: A list for ferry_ranges_free(), or an ERR_PTR().
 */
struct ferry_ranges *ferry_ranges_alloc(const struct ferry_range *ranges, unsigned int count);

/**
 * ferry_ranges_free() - Free a list of ranges
 * @ranges: The list, or NULL
 *
 * Context: Any context.
 * Return: 0, or -EBUSY if it is posted, and then it is not freed.
 */
int ferry_ranges_free(struct ferry_ranges *ranges);

/* Sending, and one-sided operations */

/**
 * enum ferry_io_op - What an operation does with its local memory
 * @FERRY_IO_SEND: Send it as one message
 * @FERRY_IO_SEND_IMMEDIATE: The same, with &ferry_io.immediate
 * @FERRY_IO_SEND_INVALIDATE: The same, and invalidate the key of &ferry_io.remote
 * @FERRY_IO_WRITE: Write it to &ferry_io.remote
 * @FERRY_IO_WRITE_IMMEDIATE: The same, and tell the peer with &ferry_io.immediate
 * @FERRY_IO_READ: Fill it from &ferry_io.remote. On iWARP it cannot be a buffer.
 * @FERRY_IO_FETCH_ADD: Add &ferry_io.operand to the word there, and fill its 8
 *	bytes with the earlier value
 * @FERRY_IO_COMPARE_SWAP: The same, but store &ferry_io.swap if the word equals
 *	&ferry_io.operand
 * @FERRY_IO_INVALIDATE: End the peer's access to the region of &ferry_io.range
 */
enum ferry_io_op {
	FERRY_IO_SEND,
	FERRY_IO_SEND_IMMEDIATE,
	FERRY_IO_SEND_INVALIDATE,
	FERRY_IO_WRITE,
	FERRY_IO_WRITE_IMMEDIATE,
	FERRY_IO_READ,
	FERRY_IO_FETCH_ADD,
	FERRY_IO_COMPARE_SWAP,
	FERRY_IO_INVALIDATE,
};

/**
 * struct ferry_io - One operation. Embed it in a structure of your own.
 * @op: What to do
 * @done: Required by ferry_post(). Gets 0, or the negative errno that ended the
 *	connection. It runs as &ferry_conn_ops.received does, and may free @io
 *	or post it again.
 * @header: A buffer that goes first
 * @body: A buffer that goes second
 * @range: A part of a region, which goes last
 * @ranges: Several, instead of @range
 * @page: The first of physically contiguous pages, which go last
 * @offset: From the start of @page
 * @len: Bytes from there
 * @sgl: An unmapped scatterlist, instead of @page
 * @nents: Its entries
 * @bio: A bio whose remaining bytes Ferry is to list in @sgl, which must be
 *	initialized and have bio_segments() entries or more
 * @remote: The peer's memory
 * @immediate: In host order
 * @operand: What to add, or to compare with
 * @swap: What to store
 * @fence: Start only after earlier READs and atomics have ended
 * @solicited: Wake a peer that waits for solicited messages only
 * @quiet: Nobody waits for its success, so @done may come late: with a later
 *	operation, a message, a poll, a flush or the end. That saves an interrupt.
 * @more: More will be posted at once, so this may wait for their doorbell
 *
 * The local memory is any of the buffers, and then either ranges or pages. A READ
 * takes no buffer with pages. Ferry maps and unmaps pages, and takes no reference
 * to them.
 */
struct ferry_io {
	enum ferry_io_op op;
	void (*done)(struct ferry_conn *conn, struct ferry_io *io, int err);

	struct ferry_buf *header;
	struct ferry_buf *body;
	struct ferry_range range;
	struct ferry_ranges *ranges;
	struct page *page;
	u32 offset;
	u32 len;
	struct scatterlist *sgl;
	u32 nents;

	struct ferry_remote remote;
	u32 immediate;
	u64 operand;
	u64 swap;
	bool fence;
	bool solicited;
	bool quiet;
	bool more;
	struct bio *bio;
};

/**
 * ferry_post() - Start an operation, or add it to the backlog
 * @conn: The connection
 * @io: The operation
 *
 * On success, @io and its local memory are Ferry's until &ferry_io.done, which
 * is called exactly once, in the order of posting, and perhaps before this
 * returns. On failure they are still the caller's, and nothing is called.
 *
 * Context: Any context.
 * Return: 0; -EAGAIN if the backlog is full, which &ferry_conn_ops.has_room
 * follows; -EBUSY if a buffer or a list is posted already; -ENOTCONN; -EPIPE
 * after a shutdown, or while a closed peer sends what it has left; -ECANCELED
 * after closing; -ENODEV for a buffer of a device that has gone; what ended the
 * connection; or the errno for a bad operation.
 */
int __must_check ferry_post(struct ferry_conn *conn, struct ferry_io *io);

/**
 * ferry_post_queued() - Start what was posted with &ferry_io.more
 * @conn: The connection
 *
 * Needed only if no post without that flag succeeds after them, and neither
 * ferry_run(), ferry_wait_for_room() nor ferry_flush() is called.
 *
 * Context: Any context.
 */
void ferry_post_queued(struct ferry_conn *conn);

/**
 * ferry_poll() - Make the callbacks that are due, without waiting for the tasklet
 * @conn: The connection
 *
 * Hold no lock that the callbacks take.
 *
 * Context: Any context.
 * Return: How many it made: 0 if none was due, or another is running. That may
 * be beneath a hard interrupt, so do not wait in a loop there.
 */
unsigned int ferry_poll(struct ferry_conn *conn);

/**
 * ferry_run() - Wait for room, post an operation, and wait for its end
 * @conn: The connection
 * @io: The operation, which is the caller's again on return. &ferry_io.done is
 *	not called.
 * @timeout_ms: How long to wait; 0 is for ever. An operation that was posted
 *	cannot be taken back, so running out of time then ends the connection.
 *
 * Context: Sleeps.
 * Return: 0, or a negative errno.
 */
int ferry_run(struct ferry_conn *conn, struct ferry_io *io, u32 timeout_ms);

/**
 * ferry_wait_for_room() - Wait until the backlog is not full
 * @conn: The connection
 *
 * Context: Sleeps, and a signal ends the wait.
 * Return: 0, or a negative errno.
 */
int ferry_wait_for_room(struct ferry_conn *conn);

/**
 * ferry_flush() - Wait until all that was posted has ended
 * @conn: The connection
 *
 * Context: Sleeps, and a signal ends the wait.
 * Return: 0, or a negative errno if any operation has failed since connecting.
 */
int ferry_flush(struct ferry_conn *conn);

/* Grants for one I/O */

/**
 * struct ferry_io_grant - Names a grant. It may be copied.
 * @remote: Where the peer finds the first byte
 * @id: Ferry's own
 */
struct ferry_io_grant {
	struct ferry_remote remote;
	u64 id[2];
};

/**
 * ferry_grant() - Let the peer reach the pages of one I/O
 * @conn: A connection with &ferry_conn_attr.max_grants
 * @io: The pages, as &ferry_io.page, &ferry_io.sgl or &ferry_io.bio, and
 *	&ferry_io.done. It has no other memory, and the rest is ignored.
 * @flags: %FERRY_REMOTE_READ, %FERRY_REMOTE_WRITE or both
 * @grant: Filled in on success. &ferry_io.done may come first, and must not free
 *	it then.
 *
 * The registration goes to the device ahead of the next operation, behind the
 * same doorbell. On success, @io and its pages are Ferry's until
 * &ferry_io.done, which is called exactly once, when nothing can reach them:
 * with 0 after ferry_grant_end(), or with the errno of the connection's end.
 * -EBUSY is the exception: the device has failed to give the key up, so never
 * use or free those pages again.
 *
 * Context: Any context.
 * Return: 0; -EAGAIN if all grants are out, which &ferry_conn_ops.has_room
 * follows; -ERANGE for too many pages, or entries that do not meet at page
 * boundaries; -ENOMEM if they cannot be mapped now; or as ferry_post().
 */
int __must_check ferry_grant(struct ferry_conn *conn, struct ferry_io *io, u32 flags,
			     struct ferry_io_grant *grant);

/**
 * ferry_grant_end() - Take a grant back, without waiting
 * @conn: Its connection
 * @grant: The grant. Nothing happens if it has ended already.
 *
 * Call it at the peer's reply: a READ or a WRITE that comes later fails the
 * connection. Unless a message of the peer's has invalidated this very key,
 * Ferry does that. &ferry_io.done follows, and never from inside this call.
 *
 * Context: Any context.
 */
void ferry_grant_end(struct ferry_conn *conn, const struct ferry_io_grant *grant);

/* Requests and replies */

/**
 * struct ferry_call_attr - Sizes and times of a caller, or of a server
 * @depth: Calls in flight for one caller, up to 1024. Default 64.
 * @max_body: Bytes of a request or of a reply, up to 64 KiB. Default 1 KiB.
 * @max_bulk: Bytes of one call's pages, up to 1 MiB. Default 128 KiB.
 * @max_inline: Pages of up to this many bytes are copied, and need no grant. Up
 *	to 64 KiB. Default 16 KiB.
 * @workers: Server: calls of one caller that run at once, up to 256. Default 8.
 * @max_clients: Server: callers at once, up to 4096. Default 64.
 * @window: Bytes that the session keeps to send again, up to 64 MiB. Default 1 MiB.
 * @outage_ms: The session fails after this long with no path. Default 10 minutes.
 * @path: For each path, or NULL. Its max_message, max_pages and max_grants follow
 *	from the members above, and its linger_ms defaults to 1000.
 *
 * A call must be within the sizes of both ends. Documentation/calls.rst has the
 * &ferry_refusal.field for each member.
 */
struct ferry_call_attr {
	u32 depth;
	u32 max_body;
	u32 max_bulk;
	u32 max_inline;
	u32 workers;
	u32 max_clients;
	u32 window;
	u32 outage_ms;
	const struct ferry_conn_attr *path;
};

/**
 * struct ferry_caller_owner - Whose a new caller is
 * @has_room: Optional. A slot is free, after ferry_call_start() failed with
 *	-EAGAIN. It runs as &ferry_call.done does.
 * @ctx: For @has_room
 */
struct ferry_caller_owner {
	void (*has_room)(void *ctx);
	void *ctx;
};

/**
 * ferry_caller_connect() - Dial a server of calls
 * @client: The client
 * @dial: Where to, with no private data
 * @attr: Sizes and times, or NULL
 * @owner: Callbacks, which are copied, or NULL
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps until the server has accepted, and a signal ends the wait.
 * Return: A caller for ferry_caller_free(), or an ERR_PTR(): -EPROTONOSUPPORT or
 * -EPROTO if the peer serves no calls, -EPERM if it takes no more callers, or what
 * a dial fails with.
 */
struct ferry_caller *ferry_caller_connect(struct ferry_client *client,
					  const struct ferry_dial_attr *dial,
					  const struct ferry_call_attr *attr,
					  const struct ferry_caller_owner *owner,
					  struct ferry_refusal *why);

/**
 * ferry_caller_add_path() - Add a way to the server, and do not wait for it
 * @caller: The caller
 * @peer: An address of the server. Port 0 stands for that of the first path.
 * @local: Where to connect from, or NULL
 * @why: Filled in on failure, or NULL
 *
 * Context: Any context.
 * Return: 0, or a negative errno: -ERANGE past 8 paths.
 */
int ferry_caller_add_path(struct ferry_caller *caller, const struct sockaddr *peer,
			  const struct sockaddr *local, struct ferry_refusal *why);

/**
 * ferry_caller_status() - Read the state, the paths and the counters of its session
 * @caller: The caller
 * @status: Filled in
 *
 * Context: Sleeps.
 */
void ferry_caller_status(struct ferry_caller *caller, struct ferry_status *status);

/**
 * ferry_caller_close() - Cancel all calls and take no more, without waiting
 * @caller: The caller
 *
 * This gets other tasks out of ferry_call_run(), so that it can be freed.
 *
 * Context: Any context.
 */
void ferry_caller_close(struct ferry_caller *caller);

/**
 * ferry_caller_free() - Close a caller, wait for its callbacks, and free it
 * @caller: The caller, or NULL. Only those callbacks may still use it.
 *
 * Context: Sleeps until every &ferry_call.done has been called and has returned.
 */
void ferry_caller_free(struct ferry_caller *caller);

/**
 * struct ferry_pages - Pages of one's own, in one of the forms of &struct ferry_io
 * @page: The first of physically contiguous pages
 * @offset: From the start of @page
 * @len: Bytes from there
 * @sgl: An unmapped scatterlist, instead of @page. Its entries must meet at page
 *	boundaries.
 * @nents: Its entries
 * @bio: As &ferry_io.bio
 */
struct ferry_pages {
	struct page *page;
	u32 offset;
	u32 len;
	struct scatterlist *sgl;
	u32 nents;
	struct bio *bio;
};

/**
 * enum ferry_direction - Which way the bytes of a call's pages go
 * @FERRY_NO_PAGES: It has none
 * @FERRY_TO_SERVER: The service fetches them
 * @FERRY_FROM_SERVER: The service delivers them
 */
enum ferry_direction {
	FERRY_NO_PAGES,
	FERRY_TO_SERVER,
	FERRY_FROM_SERVER,
};

/**
 * enum ferry_ran - Whether the service has run a call. It never runs one twice.
 * @FERRY_RAN_NO: It has not, and never will
 * @FERRY_RAN_MAYBE: It may have, may be at it now, or may still begin
 * @FERRY_RAN_YES: It has, and has returned
 */
enum ferry_ran {
	FERRY_RAN_NO,
	FERRY_RAN_MAYBE,
	FERRY_RAN_YES,
};

/**
 * struct ferry_call - One call. Embed it in a structure of your own.
 * @request: What the service gets. It is copied.
 * @request_len: Up to &ferry_call_attr.max_body
 * @direction: Required with @pages
 * @pages: For the service to read or to fill. Ferry takes no reference to them.
 * @timeout_ms: Give the call up after this long, outages included. Default: never.
 * @more: More will be started at once, so this may wait for their doorbell
 * @done: Required by ferry_call_start(). Gets 0 and the reply, which is at any
 *	alignment and valid until it returns, or a negative errno. A caller's come
 *	one at a time, in atomic context and perhaps with interrupts off. It may
 *	free @call or start it again.
 * @ran: Set when the call ends or is refused
 * @moved: Set likewise: how many bytes of @pages, from the first on, the service
 *	has fetched or delivered. That may be fewer than all, even on success.
 * @pages_kept: Set likewise, with -EBUSY: the device has failed to give their key
 *	up, so never use or free those pages again
 *
 * A call fails with the service's errno, -ETIME, -ECANCELED, -ESHUTDOWN if the
 * server is going, -ERANGE for pages that cannot be granted, or what ended the
 * session.
 */
struct ferry_call {
	const void *request;
	size_t request_len;
	enum ferry_direction direction;
	struct ferry_pages pages;
	u32 timeout_ms;
	bool more;
	void (*done)(struct ferry_call *call, int err, const void *reply, size_t reply_len);

	enum ferry_ran ran;
	size_t moved;
	bool pages_kept;
};

/**
 * ferry_call_start() - Start a call. With no path up, it waits in its slot.
 * @caller: The caller
 * @call: The call
 * @id: Set on success, for ferry_call_cancel(), or NULL. &ferry_call.done may
 *	come first, and must not free it then.
 *
 * On success, @call and its pages are Ferry's until &ferry_call.done, which is
 * called exactly once, in any order, and never from inside starting, cancelling
 * or closing. On failure they are still yours, and nothing is called.
 *
 * Context: Any context.
 * Return: 0; -EAGAIN while &ferry_call_attr.depth calls have not ended; -EMSGSIZE
 * for a request or pages that are too large; -EINVAL; -ECANCELED after closing;
 * or what ended the session.
 */
int __must_check ferry_call_start(struct ferry_caller *caller, struct ferry_call *call, u64 *id);

/**
 * ferry_call_post_queued() - Send the calls that were started with &ferry_call.more
 * @caller: The caller
 *
 * Needed only if no call without that flag succeeds after them.
 *
 * Context: Any context.
 */
void ferry_call_post_queued(struct ferry_caller *caller);

/**
 * ferry_call_cancel() - Give a call up, unless it has ended
 * @caller: The caller
 * @id: From ferry_call_start(). It is never 0, and a stale one does nothing.
 *
 * &ferry_call.done follows at once, or within about a second if the pages are
 * granted.
 *
 * Context: Any context.
 */
void ferry_call_cancel(struct ferry_caller *caller, u64 id);

/**
 * ferry_call_run() - Wait for a slot, make a call, and wait for its end
 * @caller: The caller
 * @call: The call, which is yours again on return. &ferry_call.done is not called.
 * @reply: Room for the reply, which must not overlap the request
 * @size: Its bytes
 *
 * Context: Sleeps. A fatal signal gives the call up, with -EINTR.
 * Return: The reply's length; -EMSGSIZE with %FERRY_RAN_YES if @reply cannot hold
 * it; or an errno of ferry_call_start() or of &ferry_call.done.
 */
ssize_t ferry_call_run(struct ferry_caller *caller, struct ferry_call *call, void *reply,
		       size_t size);

/**
 * struct ferry_incoming - A call that a service is answering. Only Ferry makes these.
 * @request: The caller's bytes, at any alignment
 * @request_len: How many
 * @direction: Which way the caller's pages go
 * @pages_len: Their bytes
 * @session: A number that tells callers apart
 * @worker: Below &ferry_call_attr.workers, and in no other running call of this
 *	caller
 *
 * It is valid until the service returns, and has one user at a time.
 */
struct ferry_incoming {
	const void *request;
	size_t request_len;
	enum ferry_direction direction;
	size_t pages_len;
	u64 session;
	u32 worker;
};

/**
 * ferry_serve() - Listen for callers, and have a service answer their calls
 * @client: The client
 * @listen: Where, with no &ferry_listen_attr.request. Its ctx is for @service.
 * @attr: Sizes and times, or NULL
 * @service: Runs in a worker and may sleep. A caller's calls begin in order and
 *	run side by side. It returns 0, which sends the reply, or a negative errno
 *	for the caller.
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps.
 * Return: A server for ferry_server_free(), or an ERR_PTR().
 */
struct ferry_server *ferry_serve(struct ferry_client *client,
				 const struct ferry_listen_attr *listen,
				 const struct ferry_call_attr *attr,
				 int (*service)(struct ferry_incoming *call, void *ctx),
				 struct ferry_refusal *why);

/**
 * ferry_server_address() - Read a server's first address, with the port that it got
 * @server: The server
 * @local: Filled in
 *
 * Context: Any context.
 */
void ferry_server_address(struct ferry_server *server, struct sockaddr_storage *local);

/**
 * ferry_server_add_address() - Listen on another address, for a caller's other paths
 * @server: The server
 * @local: The address. Port 0 stands for that of the first.
 * @why: Filled in on failure, or NULL
 *
 * Context: Sleeps.
 * Return: 0, or a negative errno: -ERANGE past 8 addresses.
 */
int ferry_server_add_address(struct ferry_server *server, const struct sockaddr *local,
			     struct ferry_refusal *why);

/**
 * ferry_server_free() - Stop serving, and cancel the calls that are running
 * @server: The server, or NULL
 *
 * Context: Sleeps until the service has returned from each, so not from there.
 */
void ferry_server_free(struct ferry_server *server);

/**
 * ferry_incoming_reply() - Copy to the end of the reply
 * @call: The call
 * @from: Where to copy from
 * @len: Bytes
 *
 * Context: Any context.
 * Return: 0, or -EMSGSIZE past the &ferry_call_attr.max_body of either end.
 */
int ferry_incoming_reply(struct ferry_incoming *call, const void *from, size_t len);

/**
 * ferry_incoming_fetch() - Copy the next bytes of the caller's pages
 * @call: The call
 * @to: Where to copy to
 * @len: Bytes
 *
 * Context: Sleeps, also through a failover, and may allocate.
 * Return: 0; -EINVAL if no pages go that way; or -ERANGE past their end. For
 * granted pages also -ECANCELED once the call is cancelled, -ETIMEDOUT once paths
 * have kept failing under it for the outage limit, or -ENOMEM.
 */
int ferry_incoming_fetch(struct ferry_incoming *call, void *to, size_t len);

/**
 * ferry_incoming_deliver() - Copy to the next bytes of the caller's pages
 * @call: The call
 * @from: Where to copy from
 * @len: Bytes
 *
 * Context: As ferry_incoming_fetch().
 * Return: As ferry_incoming_fetch().
 */
int ferry_incoming_deliver(struct ferry_incoming *call, const void *from, size_t len);

/**
 * ferry_incoming_transfer() - Fetch or deliver the next bytes, with no copy if granted
 * @call: The call
 * @direction: %FERRY_TO_SERVER fills all of @pages, and %FERRY_FROM_SERVER sends them
 * @pages: The service's own. After -EBUSY, never use or free them again.
 *
 * Context: Sleeps, also through a failover.
 * Return: As ferry_incoming_fetch(), and -ERANGE for a list with gaps.
 */
int ferry_incoming_transfer(struct ferry_incoming *call, enum ferry_direction direction,
			    const struct ferry_pages *pages);

/**
 * ferry_incoming_sleep() - Sleep, unless the call is cancelled
 * @call: The call
 * @ms: For how long. With 0 it only looks.
 *
 * Context: Sleeps, unless @ms is 0.
 * Return: 0, or -ECANCELED as soon as the caller has given the call up or has
 * gone, or the server is closing.
 */
int ferry_incoming_sleep(struct ferry_incoming *call, u32 ms);

/**
 * ferry_incoming_ends() - Find out who calls
 * @call: The call
 * @ends: Filled in, with the addresses of the caller's first path
 *
 * Context: Sleeps.
 */
void ferry_incoming_ends(struct ferry_incoming *call, struct ferry_ends *ends);

#endif /* _RDMA_FERRY_H */

// SPDX-License-Identifier: GPL-2.0
/*
 * Streams numbered messages to an echo server, and checks what comes back.
 *
 *	ferry listen 192.0.2.1:7471 --echo &
 *	modprobe ferry_c_client address=192.0.2.1 port=7471
 *
 * It has no code for a device that is removed: that only ends the connection.
 */
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/inet.h>
#include <linux/module.h>
#include <linux/spinlock.h>
#include <net/net_namespace.h>
#include <rdma/ferry.h>

static char *address = "";
module_param(address, charp, 0444);
MODULE_PARM_DESC(address, "IP address of the server");

static char *port = "7471";
module_param(port, charp, 0444);
MODULE_PARM_DESC(port, "Port of the server");

static unsigned long count = 1000;
module_param(count, ulong, 0444);
MODULE_PARM_DESC(count, "Messages to send");

static struct ferry_client *client;
static struct ferry_io window[8];
static DEFINE_SPINLOCK(send_lock);	/* keeps the numbers in order */
static u64 sent, echoed;

static void send_next(struct ferry_conn *conn, struct ferry_io *io, int err)
{
	guard(spinlock_irqsave)(&send_lock);

	if (err)
		return;
	if (sent == count) {
		ferry_shutdown(conn, FERRY_UNTIL_QUEUED);
		return;
	}
	ferry_buf_set_len(io->body, 0);
	ferry_buf_append(io->body, &sent, sizeof(sent));
	/* The backlog holds the whole window, so this fails only at the end. */
	if (!ferry_post(conn, io))
		sent++;
}

static int received(struct ferry_conn *conn, struct ferry_msg *msg, void *ctx)
{
	u64 number;

	if (ferry_msg_read(msg, 0, &number, sizeof(number)) || number != echoed) {
		pr_err_once("echo %llu is wrong\n", echoed);
		ferry_close(conn);
	} else {
		echoed++;
	}
	return FERRY_MSG_DONE;
}

static void state_changed(struct ferry_conn *conn, void *ctx)
{
	struct ferry_status status;

	ferry_get_status(conn, &status);
	if (status.ends & FERRY_INPUT_ENDED) {
		ferry_acknowledge_end(conn);
		ferry_close(conn);
	} else if (status.error) {
		pr_info("connection ended: %pe\n", ERR_PTR(ferry_conn_error(conn)));
	}
}

static void release(void *ctx)
{
	pr_info("%llu of %lu messages came back\n", echoed, count);
}

static const struct ferry_conn_ops ops = {
	.received = received,
	.state_changed = state_changed,
	.release = release,
};

static int start(struct ferry_conn *conn)
{
	int i, err = ferry_wait_connected(conn);

	if (err)
		return err;
	for (i = 0; i < ARRAY_SIZE(window); i++) {
		struct ferry_buf *buf = ferry_buf_alloc(conn, sizeof(sent));

		if (IS_ERR(buf))
			return PTR_ERR(buf);
		window[i] = (struct ferry_io){ .body = buf, .done = send_next };
		send_next(conn, &window[i], 0);
	}
	return 0;
}

static void stop(void)
{
	int i;

	/* After this no callback runs, and every buffer is ours again. */
	ferry_client_unregister(client);
	for (i = 0; i < ARRAY_SIZE(window); i++)
		ferry_buf_free(window[i].body);
}

static int __init ferry_c_client_init(void)
{
	struct sockaddr_storage server = {};
	const struct ferry_dial_attr dial = { .peer = (struct sockaddr *)&server };
	const struct ferry_conn_attr attr = { .max_message = 64, .backlog = ARRAY_SIZE(window) };
	const struct ferry_owner owner = { .ops = &ops };
	struct ferry_conn *conn;
	int err;

	err = inet_pton_with_scope(&init_net, AF_UNSPEC, address, port, &server);
	if (err)
		return err;
	client = ferry_client_register(NULL, NULL);
	if (IS_ERR(client))
		return PTR_ERR(client);

	conn = ferry_dial(client, &dial, &attr, &owner, NULL);
	if (IS_ERR(conn)) {
		err = PTR_ERR(conn);
	} else {
		err = start(conn);
		/* From here on, the callbacks drive it. */
		ferry_conn_put(conn);
	}
	if (err)
		stop();
	return err;
}
module_init(ferry_c_client_init);

static void __exit ferry_c_client_exit(void)
{
	stop();
}
module_exit(ferry_c_client_exit);

MODULE_DESCRIPTION("Ferry sample: a client in C");
MODULE_LICENSE("GPL");

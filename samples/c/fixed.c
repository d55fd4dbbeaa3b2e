// SPDX-License-Identifier: GPL-2.0
/*
 * Connects to a queue pair whose numbers are known, prints what the peer must
 * know of ours, and then sends each message back.
 *
 *   fixed LOCAL_IP PEER_IP PEER_QPN PEER_PSN
 */
#include <fcntl.h>
#include <rdma/ferry.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "arguments.h"

#define MAX_MESSAGE 9000

int main(int argc, char **argv)
{
	struct ferry_create create = {
		.size = sizeof(create),
		.source = FERRY_SOURCE_IP,
		.config.max_message = MAX_MESSAGE,
	};
	struct ferry_connect connect = {
		.size = sizeof(connect),
		.flags = FERRY_SET_PATH_MTU,
		.path_mtu = 1024,
	};
	struct ferry_endpoint ours = { .size = sizeof(ours) };
	char message[MAX_MESSAGE];
	ssize_t length;
	int fd;

	if (argc != 5)
		errx(2, "usage: fixed LOCAL_IP PEER_IP PEER_QPN PEER_PSN");
	parse_ip("LOCAL_IP", argv[1], create.ip);
	parse_ip("PEER_IP", argv[2], connect.peer_gid);
	connect.peer_qpn = parse_number("PEER_QPN", argv[3], 0xffffff);
	connect.recv_psn = parse_number("PEER_PSN", argv[4], 0xffffff);

	fd = open("/dev/ferry", O_RDWR);
	if (fd < 0)
		err(1, "/dev/ferry");
	if (ioctl(fd, FERRY_CREATE, &create))
		err(1, "FERRY_CREATE");
	if (ioctl(fd, FERRY_CONNECT, &connect))
		err(1, "FERRY_CONNECT");
	if (ioctl(fd, FERRY_GET_ENDPOINT, &ours))
		err(1, "FERRY_GET_ENDPOINT");
	fprintf(stderr, "{\"qpn\": %u, \"send_psn\": %u, \"mtu\": %u}\n",
		ours.qpn, ours.send_psn, ours.mtu);

	/* A fixed connection has no end, so read never returns 0. */
	while ((length = read(fd, message, sizeof(message))) > 0)
		if (write(fd, message, length) < 0)
			err(1, "write");
	err(1, "read");
}

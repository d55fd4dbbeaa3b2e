// SPDX-License-Identifier: GPL-2.0
/*
 * Listens, and sends each message back, to one client after another.
 *
 *   echo_server IP PORT
 */
#include <errno.h>
#include <fcntl.h>
#include <rdma/ferry.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "arguments.h"

#define MAX_MESSAGE 4096

static int echo(int client)
{
	struct ferry_shutdown end = { .size = sizeof(end) };
	char message[MAX_MESSAGE];
	ssize_t length;

	while ((length = read(client, message, sizeof(message))) > 0)
		if (write(client, message, length) < 0)
			return -1;
	if (length < 0)
		return -1;
	/* A client that is not Ferry uses the raw wire, which has no shutdown. */
	return ioctl(client, FERRY_SHUTDOWN, &end) && errno != ENOPROTOOPT ? -1 : 0;
}

int main(int argc, char **argv)
{
	struct ferry_listen listen = { .size = sizeof(listen), .config.max_message = MAX_MESSAGE };
	struct ferry_addresses addresses = { .size = sizeof(addresses) };
	struct ferry_answer answer = { .size = sizeof(answer) };
	int listener, client;

	if (argc != 3)
		errx(2, "usage: echo_server IP PORT");
	parse_ip("IP", argv[1], listen.local.ip);
	listen.local.port = parse_number("PORT", argv[2], 65535);

	listener = open("/dev/ferry", O_RDWR);
	if (listener < 0)
		err(1, "/dev/ferry");
	if (ioctl(listener, FERRY_LISTEN, &listen))
		err(1, "FERRY_LISTEN");
	if (ioctl(listener, FERRY_GET_ADDRESSES, &addresses))
		err(1, "FERRY_GET_ADDRESSES");
	fprintf(stderr, "listening on %s:%u\n", argv[1], addresses.local.port);

	while ((client = ioctl(listener, FERRY_ACCEPT, &answer)) >= 0) {
		if (echo(client))
			warn("a client");
		close(client);
	}
	err(1, "FERRY_ACCEPT");
}

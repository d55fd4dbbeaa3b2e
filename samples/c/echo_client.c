// SPDX-License-Identifier: GPL-2.0
/*
 * Connects by address, sends each word as a message, and prints the answers.
 *
 *   echo_client IP PORT WORD...
 */
#include <fcntl.h>
#include <rdma/ferry.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "arguments.h"

#define MAX_MESSAGE 4096

int main(int argc, char **argv)
{
	struct ferry_dial dial = { .size = sizeof(dial), .config.max_message = MAX_MESSAGE };
	struct ferry_shutdown end = { .size = sizeof(end), .until = FERRY_UNTIL_READ };
	char answer[MAX_MESSAGE];
	ssize_t length;
	int fd;

	if (argc < 4)
		errx(2, "usage: echo_client IP PORT WORD...");
	parse_ip("IP", argv[1], dial.peer.ip);
	dial.peer.port = parse_number("PORT", argv[2], 65535);

	fd = open("/dev/ferry", O_RDWR);
	if (fd < 0)
		err(1, "/dev/ferry");
	if (ioctl(fd, FERRY_DIAL, &dial))
		err(1, "FERRY_DIAL");

	for (int i = 3; i < argc; i++) {
		/* An empty write sends nothing, so no answer would come. */
		if (!argv[i][0])
			continue;
		if (write(fd, argv[i], strlen(argv[i])) < 0)
			err(1, "write");
		length = read(fd, answer, sizeof(answer));
		if (length < 0)
			err(1, "read");
		if (length == 0)
			errx(1, "the server has stopped answering");
		printf("%.*s\n", (int)length, answer);
	}

	/* A close alone would tell the server that the transfer was cut. */
	if (ioctl(fd, FERRY_SHUTDOWN, &end))
		err(1, "FERRY_SHUTDOWN");
	do
		length = read(fd, answer, sizeof(answer));
	while (length > 0);
	if (length < 0)
		err(1, "read");
	return 0;
}

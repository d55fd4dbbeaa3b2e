// SPDX-License-Identifier: GPL-2.0
/*
 * Lets a device WRITE frames into a ring, and copies COUNT of them to standard
 * output. A frame is one WRITE, and the low bits of its immediate value name
 * its slot. The device fills the slots in turn.
 *
 *   ring LOCAL_IP PEER_IP PEER_QPN PEER_PSN COUNT
 *
 * On RC a device waits when it finds no receive posted. With 8 receives and 8
 * frames in a batch, it therefore cannot come round to a slot that is in use.
 */
#include <fcntl.h>
#include <rdma/ferry.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>

#include "arguments.h"

#define BATCH 8
#define SLOTS 32
#define SLOT_SIZE 4096

/* A chosen base must have the memory's offset in its page, of whatever size. */
static _Alignas(65536) char ring[SLOTS][SLOT_SIZE];

/* Waits for frames, and saves up to @most of them. Returns how many. */
static unsigned int save_batch(int fd, unsigned int most)
{
	struct ferry_event events[BATCH];
	struct ferry_reap reap = {
		.size = sizeof(reap),
		.events = (uintptr_t)events,
		.event_size = sizeof(events[0]),
		.capacity = most < BATCH ? most : BATCH,
	};
	int count = ioctl(fd, FERRY_REAP, &reap);

	if (count < 0)
		err(1, "FERRY_REAP");
	for (struct ferry_event *event = events; event < events + count; event++) {
		const char *frame = ring[event->value % SLOTS];

		/* The length is the device's word, so check it. */
		if (event->kind != FERRY_EVENT_WRITTEN || event->length > SLOT_SIZE)
			errx(1, "the device sent something that is not a frame in a slot");
		if (fwrite(frame, 1, event->length, stdout) != event->length)
			err(1, "standard output");
	}
	return count;
}

int main(int argc, char **argv)
{
	struct ferry_create create = {
		.size = sizeof(create),
		.flags = FERRY_RECEIVE_ONLY,
		.source = FERRY_SOURCE_IP,
		.config = { .max_message = 64, .recv_depth = BATCH },
	};
	struct ferry_region region = {
		.size = sizeof(region),
		.flags = FERRY_REMOTE_WRITE | FERRY_SET_BASE,
		.address = (uintptr_t)ring,
		.length = sizeof(ring),
		.base = 0,
	};
	struct ferry_connect connect = {
		.size = sizeof(connect),
		.flags = FERRY_SET_PATH_MTU,
		.path_mtu = 1024,
	};
	struct ferry_endpoint ours = { .size = sizeof(ours) };
	unsigned int left;
	int fd;

	if (argc != 6)
		errx(2, "usage: ring LOCAL_IP PEER_IP PEER_QPN PEER_PSN COUNT");
	parse_ip("LOCAL_IP", argv[1], create.ip);
	parse_ip("PEER_IP", argv[2], connect.peer_gid);
	connect.peer_qpn = parse_number("PEER_QPN", argv[3], 0xffffff);
	connect.recv_psn = parse_number("PEER_PSN", argv[4], 0xffffff);
	left = parse_number("COUNT", argv[5], UINT32_MAX);

	fd = open("/dev/ferry", O_RDWR);
	if (fd < 0)
		err(1, "/dev/ferry");
	if (ioctl(fd, FERRY_CREATE, &create))
		err(1, "FERRY_CREATE");
	if (ioctl(fd, FERRY_REGISTER, &region))
		err(1, "FERRY_REGISTER");
	if (ioctl(fd, FERRY_CONNECT, &connect))
		err(1, "FERRY_CONNECT");
	if (ioctl(fd, FERRY_GET_ENDPOINT, &ours))
		err(1, "FERRY_GET_ENDPOINT");
	fprintf(stderr, "{\"qpn\": %u, \"rkey\": %u, \"base\": 0, \"mtu\": %u}\n",
		ours.qpn, region.rkey, ours.mtu);

	while (left)
		left -= save_batch(fd, left);
	if (fflush(stdout))
		err(1, "standard output");
	return 0;
}

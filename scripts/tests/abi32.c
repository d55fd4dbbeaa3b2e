// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: abi32 IPV4
 *
 * Built with -m32. Makes every ioctl of /dev/ferry on the RoCE device that has
 * that address, checks the results, and prints the size of each structure.
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include <rdma/ferry.h>

_Static_assert(sizeof(void *) == 4, "this must be a 32-bit program");

#define CHECK(condition) check(condition, #condition, __LINE__)
#define SIZED(name, ...) ((struct name){ .size = sizeof(struct name), __VA_ARGS__ })
#define SHOW_SIZE(name) printf(#name " %zu\n", sizeof(struct name))

/* Its halves differ, so that a field that is cut or misplaced shows. */
#define WIDE 0x0123456789abcdefULL

static const struct ferry_config config = {
	.max_message = 4096, .send_depth = 4, .recv_depth = 4,
};

static __u8 ip[16] = { [10] = 0xff, 0xff };

static void check(int holds, const char *text, int line)
{
	if (!holds)
		err(1, "line %d: %s", line, text);
}

static int open_ferry(int flags)
{
	int fd = open("/dev/ferry", O_RDWR | flags);

	CHECK(fd >= 0);
	return fd;
}

static struct ferry_status status_of(int fd)
{
	struct ferry_status status = SIZED(ferry_status);

	CHECK(ioctl(fd, FERRY_GET_STATUS, &status) == 0);
	return status;
}

static void find_address(int fd)
{
	struct ferry_gid gids[32];
	struct ferry_list list = SIZED(ferry_list, .kind = FERRY_LIST_GIDS,
		.entries = (uintptr_t)gids, .entry_size = sizeof(*gids), .capacity = 32);
	int count = ioctl(fd, FERRY_LIST, &list);

	CHECK(count <= 32);
	while (count > 0 && memcmp(gids[count - 1].gid, ip, sizeof(ip)))
		count--;
	CHECK(count > 0);

	/* The kernel must not drop the upper half of a pointer. */
	list.entries |= 1ULL << 32;
	CHECK(ioctl(fd, FERRY_LIST, &list) < 0 && errno == EFAULT);
}

static void pass_message(int from, int to)
{
	struct iovec parts[] = { { "thirty", 6 }, { "-two", 4 } };
	char text[16];

	CHECK(writev(from, parts, 2) == 10);
	CHECK(read(to, text, sizeof(text)) == 10 && !memcmp(text, "thirty-two", 10));
	CHECK(fsync(from) == 0 && status_of(to).received_bytes == 10);
}

static void use_memory(int fd)
{
	static _Alignas(8) __u64 words[3] = { WIDE };
	struct ferry_region region = SIZED(ferry_region, .flags = FERRY_REMOTE_ATOMIC,
		.address = (uintptr_t)words, .length = sizeof(words));
	struct ferry_op op = { .opcode = FERRY_OP_FETCH_ADD, .tag = ~WIDE, .operand = WIDE };
	struct ferry_submit submit = SIZED(ferry_submit, .ops = (uintptr_t)&op,
		.op_size = sizeof(op), .count = 1);
	struct ferry_event event;
	struct ferry_reap reap = SIZED(ferry_reap, .events = (uintptr_t)&event,
		.event_size = sizeof(event), .capacity = 1);

	CHECK(ioctl(fd, FERRY_REGISTER, &region) == 0);
	op.local = (struct ferry_segment){ .region = region.handle, .length = 8, .offset = 16 };
	op.rkey = region.rkey;
	op.remote_address = region.base;
	CHECK(ioctl(fd, FERRY_SUBMIT, &submit) == 1 && ioctl(fd, FERRY_REAP, &reap) == 1);
	CHECK(event.kind == FERRY_EVENT_DONE && event.tag == ~WIDE && event.error == 0);
	CHECK(words[0] == 2 * WIDE && words[1] == 0 && words[2] == WIDE);
	CHECK(status_of(fd).regions == 1);
	CHECK(ioctl(fd, FERRY_REVOKE, &SIZED(ferry_revoke, .handle = region.handle)) == 0);
}

static void connect_to_itself(int fd)
{
	struct ferry_create create = SIZED(ferry_create, .config = config,
		.source = FERRY_SOURCE_IP);
	struct ferry_endpoint endpoint = SIZED(ferry_endpoint);
	struct ferry_connect peer = SIZED(ferry_connect);

	memcpy(create.ip, ip, sizeof(ip));
	CHECK(ioctl(fd, FERRY_CREATE, &create) == 0);
	CHECK(ioctl(fd, FERRY_GET_ENDPOINT, &endpoint) == 0);
	memcpy(peer.peer_gid, endpoint.source.gid, sizeof(peer.peer_gid));
	peer.peer_qpn = endpoint.qpn;
	peer.recv_psn = endpoint.send_psn;
	CHECK(ioctl(fd, FERRY_CONNECT, &peer) == 0);
	pass_message(fd, fd);
	use_memory(fd);
	CHECK(ioctl(fd, FERRY_RESET, &SIZED(ferry_reset)) == 0 && status_of(fd).resets == 1);
}

/* Dials the listener, and returns the new file and an answer to its request. */
static int call(int listener, struct ferry_answer *answer)
{
	struct ferry_addresses seen = SIZED(ferry_addresses);
	struct ferry_dial dial = SIZED(ferry_dial, .config = config,
		.private_data = { .length = 2, .data = "hi" });
	int fd = open_ferry(O_NONBLOCK);

	CHECK(ioctl(listener, FERRY_GET_ADDRESSES, &seen) == 0);
	dial.peer = seen.local;
	CHECK(ioctl(fd, FERRY_DIAL, &dial) < 0 && errno == EINPROGRESS);
	CHECK(ioctl(listener, FERRY_GET_REQUEST, &seen) == 0);
	CHECK(!memcmp(&seen.private_data, &dial.private_data, sizeof(dial.private_data)));
	CHECK(fcntl(fd, F_SETFL, 0) == 0);
	*answer = SIZED(ferry_answer, .request = seen.request);
	return fd;
}

static void connect_by_address(int listener)
{
	struct ferry_listen request = SIZED(ferry_listen, .config = config);
	struct pollfd rejected = { .events = POLLOUT };
	struct ferry_answer answer;
	int client, server;
	char byte;

	memcpy(request.local.ip, ip, sizeof(ip));
	CHECK(ioctl(listener, FERRY_LISTEN, &request) == 0);
	rejected.fd = call(listener, &answer);
	CHECK(ioctl(listener, FERRY_REJECT, &answer) == 0);
	CHECK(poll(&rejected, 1, -1) == 1 && status_of(rejected.fd).error == EPERM);

	client = call(listener, &answer);
	server = ioctl(listener, FERRY_ACCEPT, &answer);
	CHECK(server >= 0);
	pass_message(client, server);
	CHECK(ioctl(client, FERRY_SHUTDOWN, &SIZED(ferry_shutdown)) == 0);
	CHECK(read(server, &byte, 1) == 0);
	CHECK(ioctl(client, FERRY_ADD_PATH, &SIZED(ferry_path)) == -1 && errno == ENOPROTOOPT);
}

/* By now the caller has a fixed connection, a listener, and three by address. */
static void survey(int fd)
{
	struct ferry_survey_entry entry;
	struct ferry_survey page = SIZED(ferry_survey, .entries = (uintptr_t)&entry,
		.entry_size = sizeof(entry), .capacity = 1);
	__u64 count = 0, received = 0;

	for (; ioctl(fd, FERRY_SURVEY, &page) == 1; page.start = entry.id + 1) {
		if (entry.pid != (__u32)getpid())
			continue;
		count++;
		received += entry.received_bytes;
	}
	CHECK(count == 5 && received == 20);

	/* The kernel must not drop the upper half of the cursor. */
	page.start = 1ULL << 32;
	CHECK(ioctl(fd, FERRY_SURVEY, &page) == 0);

	/* Nor that of an id. */
	struct ferry_abort still_open = SIZED(ferry_abort, .id = entry.id);

	CHECK(ioctl(fd, FERRY_ABORT, &still_open) == -1 && errno == EBUSY);
	still_open.id += 1ULL << 32;
	CHECK(ioctl(fd, FERRY_ABORT, &still_open) == -1 && errno == ENOENT);
}

int main(int argc, char **argv)
{
	if (argc != 2 || inet_pton(AF_INET, argv[1], ip + 12) != 1)
		errx(2, "usage: abi32 IPV4");

	find_address(open_ferry(0));
	connect_to_itself(open_ferry(0));
	connect_by_address(open_ferry(0));
	survey(open_ferry(0));

	SHOW_SIZE(ferry_port);
	SHOW_SIZE(ferry_gid);
	SHOW_SIZE(ferry_list);
	SHOW_SIZE(ferry_create);
	SHOW_SIZE(ferry_endpoint);
	SHOW_SIZE(ferry_connect);
	SHOW_SIZE(ferry_reset);
	SHOW_SIZE(ferry_dial);
	SHOW_SIZE(ferry_listen);
	SHOW_SIZE(ferry_addresses);
	SHOW_SIZE(ferry_answer);
	SHOW_SIZE(ferry_shutdown);
	SHOW_SIZE(ferry_region);
	SHOW_SIZE(ferry_revoke);
	SHOW_SIZE(ferry_op);
	SHOW_SIZE(ferry_submit);
	SHOW_SIZE(ferry_event);
	SHOW_SIZE(ferry_reap);
	SHOW_SIZE(ferry_status);
	SHOW_SIZE(ferry_survey_entry);
	SHOW_SIZE(ferry_survey);
	SHOW_SIZE(ferry_grant);
	SHOW_SIZE(ferry_abort);
	SHOW_SIZE(ferry_path);
	SHOW_SIZE(ferry_path_entry);
	return 0;
}

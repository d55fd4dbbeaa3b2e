// SPDX-License-Identifier: GPL-2.0
/*
 * A stream of numbered messages through io_uring, in order and with no worker thread.
 *
 *   uring_stream receive IP PORT COUNT [sqpoll]
 *   uring_stream send IP PORT COUNT [sqpoll] [raw]
 *
 * The receiver listens, checks every byte, and prints the messages in a second.
 * With sqpoll, an end makes no system call while the stream runs.
 */
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <limits.h>
#include <rdma/ferry.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "arguments.h"

#define BATCH 32
#define BUFFERS 256
#define WORDS 8
/* The connection's index among the ring's files. */
#define CONNECTION 0

static __u64 messages[BUFFERS][WORDS];
static struct io_uring ring;
static bool sqpoll;

static int check(int result, const char *what)
{
	if (result < 0)
		errx(1, "%s: %s", what, strerror(-result));
	return result;
}

static void start_ring(int fd)
{
	struct io_uring_params params = {
		.flags = IORING_SETUP_CQSIZE | IORING_SETUP_SINGLE_ISSUER |
			 (sqpoll ? IORING_SETUP_SQPOLL : IORING_SETUP_DEFER_TASKRUN),
		.cq_entries = 2 * BUFFERS,
	};

	/* The polling thread may still hold the last batch's entries when its result comes. */
	check(io_uring_queue_init_params(2 * BATCH, &ring, &params), "io_uring_setup");
	check(io_uring_register_files(&ring, &fd, 1), "registering the connection");
}

/* Submits what is prepared, and waits until there is a result. */
static void run_ring(void)
{
	int result;

	do {
		result = io_uring_submit_and_wait(&ring, !sqpoll);
		check(result == -EINTR ? 0 : result, "io_uring_enter");
	} while (!sqpoll && !io_uring_cq_ready(&ring));
	/* To submit again would call the kernel for as long as the polling thread is waking. */
	while (!io_uring_cq_ready(&ring))
		;
}

/* Links keep the writes in order, even when one has to wait for room. */
static void send_all(unsigned int count)
{
	struct iovec memory = { messages, BATCH * sizeof(messages[0]) };
	struct io_uring_cqe *cqe;
	unsigned int sent = 0;

	check(io_uring_register_buffers(&ring, &memory, 1), "registering the buffers");
	while (sent < count) {
		for (int i = 0; i < BATCH && sent < count; i++) {
			struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);

			for (int word = 0; word < WORDS; word++)
				messages[i][word] = (__u64)sent * WORDS + word;
			io_uring_prep_write_fixed(sqe, CONNECTION, messages[i], sizeof(messages[i]),
						  0, 0);
			sqe->flags = IOSQE_FIXED_FILE;
			if (++sent < count && i < BATCH - 1)
				sqe->flags |= IOSQE_IO_LINK | IOSQE_CQE_SKIP_SUCCESS;
		}
		/* A chain has one result: that of its last write, or of the one that failed. */
		run_ring();
		check(io_uring_peek_cqe(&ring, &cqe), "a result");
		check(cqe->res, "write");
		io_uring_cqe_seen(&ring, cqe);
	}
}

static void provide(struct io_uring_buf_ring *buffers, int id)
{
	io_uring_buf_ring_add(buffers, messages[id], sizeof(messages[id]), id, BUFFERS - 1, 0);
	io_uring_buf_ring_advance(buffers, 1);
}

static void check_message(const __u64 *message, int length, unsigned int number)
{
	__u64 wrong = length != sizeof(messages[0]);

	if (!length)
		errx(1, "the stream has ended after %u messages", number);
	for (int word = 0; word < WORDS; word++)
		wrong |= message[word] ^ ((__u64)number * WORDS + word);
	if (wrong)
		errx(1, "message %u is wrong", number);
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* One multishot read takes the messages in order. Returns when the first came. */
static double receive_all(unsigned int count)
{
	struct io_uring_buf_ring *buffers;
	unsigned int received = 0;
	struct io_uring_cqe *cqe;
	bool is_reading = false;
	double start = 0;
	int error = 0;

	buffers = io_uring_setup_buf_ring(&ring, BUFFERS, 0, 0, &error);
	check(error, "registering the buffers");
	for (int id = 0; id < BUFFERS; id++)
		provide(buffers, id);
	while (received < count) {
		unsigned int head, seen = 0;

		if (!is_reading) {
			struct io_uring_sqe *sqe = io_uring_get_sqe(&ring);

			io_uring_prep_read_multishot(sqe, CONNECTION, 0, 0, 0);
			sqe->flags |= IOSQE_FIXED_FILE;
			is_reading = true;
		}
		run_ring();
		if (!received)
			start = now();
		io_uring_for_each_cqe(&ring, head, cqe) {
			int id = cqe->flags >> IORING_CQE_BUFFER_SHIFT;

			seen++;
			is_reading = cqe->flags & IORING_CQE_F_MORE;
			/* With no buffer the read ends, and the messages wait for the next. */
			if (cqe->res == -ENOBUFS || received == count)
				continue;
			check_message(messages[id], check(cqe->res, "read"), received++);
			provide(buffers, id);
		}
		io_uring_cq_advance(&ring, seen);
	}
	return start;
}

static void dial_and_send(int fd, struct ferry_address peer, unsigned int count, bool raw)
{
	struct ferry_dial dial = { .size = sizeof(dial), .peer = peer, .flags = raw ? FERRY_RAW : 0 };
	struct ferry_shutdown end = { .size = sizeof(end), .until = FERRY_UNTIL_ARRIVED };

	if (ioctl(fd, FERRY_DIAL, &dial))
		err(1, "FERRY_DIAL");
	start_ring(fd);
	send_all(count);
	/* The writes were only accepted. The raw wire has no shutdown. */
	if (fsync(fd) || (ioctl(fd, FERRY_SHUTDOWN, &end) && errno != ENOPROTOOPT))
		err(1, "delivery");
}

static void listen_and_receive(int fd, struct ferry_address local, unsigned int count,
			       const char *ip)
{
	struct ferry_listen listen = { .size = sizeof(listen), .local = local };
	struct ferry_addresses addresses = { .size = sizeof(addresses) };
	struct ferry_answer answer = { .size = sizeof(answer) };
	double start;
	char more;

	if (ioctl(fd, FERRY_LISTEN, &listen) || ioctl(fd, FERRY_GET_ADDRESSES, &addresses))
		err(1, "FERRY_LISTEN");
	fprintf(stderr, "listening on %s:%u\n", ip, addresses.local.port);
	fd = ioctl(fd, FERRY_ACCEPT, &answer);
	if (fd < 0)
		err(1, "FERRY_ACCEPT");
	start_ring(fd);
	start = receive_all(count);
	printf("%.0f\n", count / (now() - start));
	io_uring_queue_exit(&ring);
	if (read(fd, &more, 1))
		errx(1, "the stream has not ended in order after %u messages", count);
}

int main(int argc, char **argv)
{
	const char *usage = "usage: uring_stream send|receive IP PORT COUNT [sqpoll] [raw]";
	bool sends = argc > 1 && !strcmp(argv[1], "send"), raw = false;
	struct ferry_address address = {};
	unsigned int count;
	int fd;

	if (argc < 5 || (!sends && strcmp(argv[1], "receive")))
		errx(2, "%s", usage);
	parse_ip("IP", argv[2], address.ip);
	address.port = parse_number("PORT", argv[3], 65535);
	count = parse_number("COUNT", argv[4], UINT_MAX);
	for (int i = 5; i < argc; i++) {
		if (!strcmp(argv[i], "sqpoll"))
			sqpoll = true;
		else if (!strcmp(argv[i], "raw") && sends)
			raw = true;
		else
			errx(2, "%s", usage);
	}

	fd = open("/dev/ferry", O_RDWR);
	if (fd < 0)
		err(1, "/dev/ferry");
	if (sends)
		dial_and_send(fd, address, count, raw);
	else
		listen_and_receive(fd, address, count, argv[2]);
	return 0;
}

// SPDX-License-Identifier: MIT
/*
 * Sends as fast as TCP allows to several peers at once, in one connection after another to each.
 *
 *	traffic RECEIVER_NAMESPACE CONNECTIONS SEND_MS PAUSE_MS ADDRESS:PORT...
 *
 * It sends from its own network namespace, and receives in the other one. For each connection it prints
 * the peer's position among the arguments, the goodput in kbit/s, the mean queueing delay in ms, and the
 * share of the segments that were retransmissions.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define FIRST_PEER	5
#define CHUNK_BYTES	(64 << 10)
/* Large enough that the congestion window alone limits a connection. */
#define BUFFER_BYTES	(16 << 20)
#define SAMPLE_MS	250

struct peer {
	struct sockaddr_in address;
	int index, listener;
	pthread_t sender;
};

static int connections, send_ms, pause_ms, peer_count;
static char chunk[CHUNK_BYTES];

static int check(int result, const char *call)
{
	if (result < 0)
		err(1, "%s", call);
	return result;
}

static void set_option(int fd, int level, int name, int value)
{
	check(setsockopt(fd, level, name, &value, sizeof(value)), "setsockopt");
}

static pthread_t start(void *(*function)(void *), void *argument)
{
	pthread_t thread;

	errno = pthread_create(&thread, NULL, function, argument);
	check(-errno, "pthread_create");
	return thread;
}

static double now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void *discard(void *connection)
{
	int fd = (long)connection;

	while (recv(fd, chunk, sizeof(chunk), MSG_TRUNC) > 0)
		;
	close(fd);
	return NULL;
}

/* Give each connection a thread, because one whose reset was lost stays open. */
static void *serve(void *argument)
{
	const struct peer *peer = argument;

	for (;;)
		pthread_detach(start(discard, (void *)(long)check(accept(peer->listener, NULL, NULL), "accept")));
	return NULL;
}

static void transfer(const struct peer *peer)
{
	int fd = check(socket(AF_INET, SOCK_STREAM, 0), "socket"), samples = 0;
	struct pollfd writable = { fd, POLLOUT };
	struct linger reset = { .l_onoff = 1 };
	double began, elapsed = 0, rtt_us = 0;
	struct tcp_info info;
	socklen_t size = sizeof(info);

	set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, BUFFER_BYTES);
	set_option(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, CHUNK_BYTES);
	/* End with a reset, so that every connection lasts equally long. */
	check(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)), "setsockopt");
	check(connect(fd, (const struct sockaddr *)&peer->address, sizeof(peer->address)), "connect");
	began = now_ms();
	do {
		double until = elapsed + SAMPLE_MS < send_ms ? elapsed + SAMPLE_MS : send_ms;

		while ((elapsed = now_ms() - began) < until)
			if (poll(&writable, 1, until - elapsed + 1) > 0 &&
			    send(fd, chunk, sizeof(chunk), MSG_DONTWAIT | MSG_NOSIGNAL) < 0 && errno != EAGAIN)
				err(1, "send");
		check(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size), "getsockopt");
		rtt_us += info.tcpi_rtt;
		samples++;
	} while (elapsed < send_ms);
	close(fd);
	printf("%d %f %f %f\n", peer->index, 8 * info.tcpi_bytes_acked / elapsed,
	       (rtt_us / samples - info.tcpi_min_rtt) / 1000,
	       (double)info.tcpi_total_retrans / (info.tcpi_data_segs_out ?: 1));
}

static void *send_to(void *argument)
{
	const struct peer *peer = argument;

	/* Spread the starts, which take the most CPU time. */
	poll(NULL, 0, (long)send_ms * peer->index / peer_count);
	for (int done = 0; done < connections; done++) {
		poll(NULL, 0, done ? pause_ms : 0);
		transfer(peer);
	}
	return NULL;
}

static void listen_as(struct peer *peer, const char *text)
{
	unsigned short port;
	char host[16];

	if (sscanf(text, "%15[^:]:%hu", host, &port) != 2 || !inet_aton(host, &peer->address.sin_addr))
		errx(2, "%s is not ADDRESS:PORT", text);
	peer->address.sin_family = AF_INET;
	peer->address.sin_port = htons(port);
	peer->listener = check(socket(AF_INET, SOCK_STREAM, 0), "socket");
	set_option(peer->listener, SOL_SOCKET, SO_REUSEADDR, 1);
	set_option(peer->listener, SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES);
	/* Wake the receiver seldom. */
	set_option(peer->listener, SOL_SOCKET, SO_RCVLOWAT, CHUNK_BYTES);
	check(bind(peer->listener, (struct sockaddr *)&peer->address, sizeof(peer->address)), "bind");
	check(listen(peer->listener, 8), "listen");
}

int main(int argc, char **argv)
{
	int own = check(open("/proc/self/ns/net", O_RDONLY), "open");
	struct peer *peers;

	if (argc <= FIRST_PEER)
		errx(2, "usage: traffic RECEIVER_NAMESPACE CONNECTIONS SEND_MS PAUSE_MS ADDRESS:PORT...");
	connections = atoi(argv[2]);
	send_ms = atoi(argv[3]);
	pause_ms = atoi(argv[4]);
	peer_count = argc - FIRST_PEER;
	peers = calloc(peer_count, sizeof(*peers));
	if (!peers)
		err(1, "calloc");

	check(setns(check(open(argv[1], O_RDONLY), argv[1]), CLONE_NEWNET), "setns");
	for (int i = 0; i < peer_count; i++) {
		peers[i].index = i;
		listen_as(&peers[i], argv[FIRST_PEER + i]);
		start(serve, &peers[i]);
	}
	check(setns(own, CLONE_NEWNET), "setns");
	for (int i = 0; i < peer_count; i++)
		peers[i].sender = start(send_to, &peers[i]);
	for (int i = 0; i < peer_count; i++)
		pthread_join(peers[i].sender, NULL);
	return 0;
}

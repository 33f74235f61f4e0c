/*
 * pusher SLOT PUSHES IMAGE...
 * Pushes the images in turn while two processes talk over loopback, and prints when each push began and ended.
 * Each model serves for at least 10 ms, and at least one whole connection.
 */
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <net/if.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "lakeml_abi.h"

#define TALKERS 2

static _Atomic long *connections;

static long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void talk(void)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	struct ifreq loopback = { .ifr_name = "lo", .ifr_flags = IFF_UP };
	int server = socket(AF_INET, SOCK_STREAM, 0);
	socklen_t size = sizeof(address);
	struct linger reset = { 1, 0 };

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (ioctl(server, SIOCSIFFLAGS, &loopback) || bind(server, (void *)&address, size) || listen(server, 1) ||
	    getsockname(server, (void *)&address, &size))
		err(1, "listening");
	for (;;) {
		int near = socket(AF_INET, SOCK_STREAM, 0);

		setsockopt(near, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
		if (connect(near, (void *)&address, size))
			err(1, "connecting");
		close(accept(server, NULL, NULL));
		close(near);
		usleep(200);
		++*connections;
	}
}

int main(int argc, char **argv)
{
	static char image[1 << 20];
	int device = open("/dev/lakeml", O_RDWR);

	connections = mmap(NULL, sizeof(*connections), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	/* A talker that has failed must not make this wait for ever. */
	alarm(900);
	for (int i = 0; i < TALKERS; i++)
		if (!fork())
			talk();
	for (int i = 0; i < atoi(argv[2]); i++) {
		struct lakeml_request req = { .abi = LAKEML_ABI_VERSION, .in = (size_t)image };
		int file = open(argv[3 + i % (argc - 3)], O_RDONLY);
		long began, before;

		req.in_size = read(file, image, sizeof(image));
		close(file);
		strcpy(req.slot, argv[1]);
		began = now_ns();
		if (ioctl(device, LAKEML_IOC_PUSH, &req))
			err(1, "%s", req.error);
		printf("%ld %ld\n", began, now_ns());
		before = *connections;
		usleep(10000);
		while (*connections <= before + TALKERS)
			usleep(1000);
	}
	return 0;
}

/*
 * swap SLOT PUSHES ROWS IMAGE_A ANSWERS_A IMAGE_B ANSWERS_B
 * Pushes A and B in turn while a thread on every CPU infers. Each batch must be
 * wholly the answers of the model whose generation came with it.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "lakeml_abi.h"

struct blob { void *data; size_t size; };

static struct blob rows, image[2], answers[2];
static struct lakeml_request base = { .abi = LAKEML_ABI_VERSION };
static __u64 first_generation;
static atomic_bool done;
static int device;

static struct blob slurp(const char *path)
{
	struct blob blob = { malloc(1 << 20) };
	FILE *file = fopen(path, "rb");

	if (!file)
		err(1, "%s", path);
	blob.size = fread(blob.data, 1, 1 << 20, file);
	return blob;
}

static __u64 call(unsigned long command, struct blob in, struct blob out, __u32 arg)
{
	struct lakeml_request req = base;

	req.in = (size_t)in.data;
	req.in_size = in.size;
	req.out = (size_t)out.data;
	req.out_size = out.size;
	req.arg = arg;
	if (ioctl(device, command, &req))
		err(1, "%s", req.error);
	return req.result;
}

static void *infer(void *cpu)
{
	struct blob out = { malloc(answers[0].size), answers[0].size };
	long seen[2] = { 0, 0 };
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET((long)cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		err(1, "affinity");
	while (!done) {
		int which = (call(LAKEML_IOC_INFER, rows, out, out.size / 16) - first_generation) % 2;

		if (memcmp(out.data, answers[which].data, out.size))
			errx(1, "a batch is not wholly from its model");
		seen[which]++;
	}
	printf("%ld %ld\n", seen[0], seen[1]);
	return NULL;
}

int main(int argc, char **argv)
{
	long cpus = sysconf(_SC_NPROCESSORS_ONLN), i;
	pthread_t thread[cpus];
	struct blob none = {};

	strcpy(base.slot, argv[1]);
	rows = slurp(argv[3]);
	for (i = 0; i < 2; i++) {
		image[i] = slurp(argv[4 + 2 * i]);
		answers[i] = slurp(argv[5 + 2 * i]);
	}
	device = open("/dev/lakeml", O_RDWR);
	first_generation = call(LAKEML_IOC_PUSH, image[0], none, 0);
	for (i = 0; i < cpus; i++)
		pthread_create(&thread[i], NULL, infer, (void *)i);
	for (i = 1; i < atol(argv[2]); i++)
		call(LAKEML_IOC_PUSH, image[i % 2], none, 0);
	done = 1;
	for (i = 0; i < cpus; i++)
		pthread_join(thread[i], NULL);
	return 0;
}

/*
 * Spinning threads, which never sleep and so move only by the balancer, start on CPU 0 and may then
 * go anywhere. Prints how many CPUs they use after a while. With `patient`, it then waits up to two
 * minutes for them to use a second CPU. With `active`, there is instead one that keeps running beside
 * a pinned one, which only active balancing can move.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

static struct spinner {
	int nice;
	_Atomic int id, cpu;
} spinners[6];

static void allow(int id, int cpus)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	while (cpus--)
		CPU_SET(cpus, &set);
	if (sched_setaffinity(id, sizeof(set), &set))
		exit(2);
}

static void *spin(void *argument)
{
	struct spinner *self = argument;

	allow(0, 1);
	setpriority(PRIO_PROCESS, 0, self->nice);
	self->cpu = sched_getcpu();
	self->id = gettid();
	for (;;)
		self->cpu = sched_getcpu();
	return NULL;
}

static void start(struct spinner *spinner, int nice)
{
	pthread_t thread;

	spinner->nice = nice;
	if (pthread_create(&thread, NULL, spin, spinner))
		exit(2);
	while (!spinner->id)
		usleep(10000);
}

static int cpus_used(void)
{
	unsigned int used = 0;

	for (int i = 0; i < 6; i++)
		used |= 1 << spinners[i].cpu;
	return __builtin_popcount(used);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";

	if (!strcmp(mode, "active")) {
		start(&spinners[0], 19);
		start(&spinners[1], -20);
		for (int i = 0; i < 15; i++) {
			allow(spinners[1].id, 1);
			usleep(50000);
			allow(spinners[1].id, 4);
			usleep(200000);
		}
		return 0;
	}
	for (int i = 0; i < 6; i++)
		start(&spinners[i], 0);
	usleep(200000);
	for (int i = 0; i < 6; i++)
		allow(spinners[i].id, 4);
	usleep(1500000);
	for (int i = 0; i < 1200 && !strcmp(mode, "patient") && cpus_used() == 1; i++)
		usleep(100000);
	printf("%d\n", cpus_used());
}

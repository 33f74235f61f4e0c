/*
 * Sixteen spinning threads start on CPU 0, and may then go anywhere. Only the load balancer can move them.
 * Prints the milliseconds until no CPU has more than six, and how many the fullest then has. It gives up
 * after the seconds in its argument.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define THREADS	16
#define CPUS	4

static _Atomic int cpu_of[THREADS];

static void *spin(void *cpu)
{
	for (;;)
		*(_Atomic int *)cpu = sched_getcpu();
	return NULL;
}

static long now_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int on_fullest_cpu(void)
{
	int counts[CPUS] = {}, most = 0;

	for (int i = 0; i < THREADS; i++)
		if (++counts[cpu_of[i] % CPUS] > most)
			most++;
	return most;
}

int main(int argc, char **argv)
{
	pthread_t threads[THREADS];
	pthread_attr_t pinned;
	cpu_set_t cpus;
	long released;
	int most;

	CPU_ZERO(&cpus);
	CPU_SET(0, &cpus);
	pthread_attr_init(&pinned);
	pthread_attr_setaffinity_np(&pinned, sizeof(cpus), &cpus);
	for (int i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], &pinned, spin, &cpu_of[i]))
			return 2;
	/* A thread that is still waking up would be placed afresh. */
	usleep(300000);
	for (int cpu = 0; cpu < CPUS; cpu++)
		CPU_SET(cpu, &cpus);
	for (int i = 0; i < THREADS; i++)
		pthread_setaffinity_np(threads[i], sizeof(cpus), &cpus);

	for (released = now_ms(); (most = on_fullest_cpu()) > 6 && now_ms() - released < 1000 * atol(argv[1]);)
		usleep(50000);
	printf("%ld %d\n", now_ms() - released, most);
	/* The threads go on, so that a guard which is checking sees the same load to its end. */
	sleep(4);
	return 0;
}

/* Threads that are bound to some of CPUs 0 to 2, and spin and sleep. Fails if one runs elsewhere. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void *spin(void *argument)
{
	long mask = (long)argument;
	cpu_set_t allowed;

	CPU_ZERO(&allowed);
	for (int cpu = 0; cpu < 3; cpu++)
		if (mask >> cpu & 1)
			CPU_SET(cpu, &allowed);
	if (sched_setaffinity(0, sizeof(allowed), &allowed))
		exit(2);
	for (long turn = 1;; turn++) {
		int cpu = sched_getcpu();

		if (!CPU_ISSET(cpu, &allowed)) {
			fprintf(stderr, "a thread with the mask %ld ran on CPU %d\n", mask, cpu);
			exit(1);
		}
		if (turn % 5000 == 0)
			usleep(2000);
	}
}

int main(void)
{
	pthread_t thread;

	for (long mask = 1; mask < 7; mask++)
		if (pthread_create(&thread, NULL, spin, (void *)mask))
			return 2;
	pause();
}

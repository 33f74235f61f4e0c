/* A file server's mix, at a steady rate: fileserver FILES SEED, in the folder of its files. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define SECONDS 10
#define MEAN_BYTES (96 << 10)
#define APPEND_BYTES (16 << 10)

static char buffer[2 * MEAN_BYTES];

static void serve(const char *name, int flags, size_t written)
{
	int file = open(name, flags, 0600);
	ssize_t done;

	if (file < 0)
		err(1, "%s", name);
	if (written)
		done = write(file, buffer, written) == (ssize_t)written ? 0 : -1;
	else
		while ((done = read(file, buffer, 64 << 10)) > 0)
			;
	if (done || (flags & O_APPEND && drand48() < 0.1 && fsync(file)) || close(file))
		err(1, "%s", name);
}

static void create(const char *name)
{
	serve(name, O_WRONLY | O_CREAT | O_EXCL, 1 + drand48() * sizeof(buffer));
}

int main(int argc, char **argv)
{
	long files = argc == 3 ? atol(argv[1]) : 0, requests = 5 * files;
	struct timespec due;
	char name[24];

	if (files < 1)
		errx(2, "give the number of files, and a seed");
	srand48(atol(argv[2]));
	for (long i = 0; i < files; i++) {
		sprintf(name, "%ld", i);
		create(name);
	}
	clock_gettime(CLOCK_MONOTONIC, &due);
	for (long i = 0; i < requests; i++) {
		double place = drand48(), choice = drand48();

		/* A fifth of the files get two thirds of the requests. */
		sprintf(name, "%ld", (long)(place * place * place * place * files));
		if (choice < 0.7)
			serve(name, O_RDONLY, 0);
		else if (choice < 0.85)
			serve(name, O_WRONLY | O_APPEND, APPEND_BYTES);
		else if (!unlink(name))
			create(name);
		due.tv_nsec += SECONDS * 1000000000L / requests;
		due.tv_sec += due.tv_nsec / 1000000000;
		due.tv_nsec %= 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
	}
	return syncfs(open(".", O_RDONLY));
}

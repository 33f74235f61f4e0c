// SPDX-License-Identifier: MIT
/*
 * Times the arrival of pages of a file that is not cached, and prints each trial's time in nanoseconds.
 *
 *   calibrate FILE PAGES   a read of that many pages, up to 64
 *   calibrate FILE 0       how much longer a page takes if a prefetcher fetches it, counted from the read
 *                          of the cached page before it, than if this program asks for it
 */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define PAGE_BYTES	4096L
/* Each trial has a part of the file to itself. */
#define TRIALS		64
#define TRIAL_BYTES	(128 * PAGE_BYTES)
#define PATIENCE_NS	200000000

static char buffer[64 * PAGE_BYTES];

static int64_t now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void await(char *page)
{
	int64_t end = now_ns() + PATIENCE_NS;
	unsigned char is_cached = 0;

	while (!(is_cached & 1) && now_ns() < end)
		if (mincore(page, PAGE_BYTES, &is_cached))
			err(1, "mincore");
}

int main(int argc, char **argv)
{
	int file = argc == 3 ? open(argv[1], O_RDONLY) : -1, pages = argc == 3 ? atoi(argv[2]) : 0;
	char *mapping = mmap(NULL, TRIALS * TRIAL_BYTES, PROT_READ, MAP_SHARED, file, 0);
	int64_t took[TRIALS];

	if (mapping == MAP_FAILED || pages < 0 || pages > 64)
		errx(2, "usage: calibrate FILE PAGES");
	puts("paused");
	fflush(stdout);
	getchar();
	for (int trial = 0; trial < TRIALS; trial++) {
		/* Triangular numbers visit every part, and never repeat a stride. */
		off_t offset = trial * (trial + 1) / 2 % TRIALS * TRIAL_BYTES + PAGE_BYTES;
		ssize_t size = (pages ?: 1) * PAGE_BYTES;
		int64_t began = now_ns(), asked_for = 0;

		if (!pages) {
			posix_fadvise(file, offset, size, POSIX_FADV_WILLNEED);
			await(mapping + offset);
			asked_for = now_ns() - began;
		}
		began = now_ns();
		if (pread(file, buffer, size, offset) != size)
			errx(1, "%s: cannot be read, or is too short", argv[1]);
		if (!pages)
			await(mapping + offset + size);
		took[trial] = now_ns() - began - asked_for;
	}
	for (int trial = 0; trial < TRIALS; trial++)
		printf("%ld\n", took[trial]);
	return 0;
}

// SPDX-License-Identifier: MIT
/*
 * Replays a trace through the page cache, closed loop: each row waits for the one before it, and then
 * for its own think time. It pauses as the programs of jobs.py do.
 *
 *   replayer FOLDER PLAN fill              write the files, which are named by their numbers
 *   replayer FOLDER PLAN SCORED_FROM SCALE replay the rows, with think times multiplied by SCALE
 *
 * A plan is a struct plan, then each file's size in pages as a uint32_t, and then the rows.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PAGE_BYTES	4096L
#define THREADS		64
#define FILL_PAGES	256
/* A program thinks on its CPU, so a think time is spent spinning, unless it is longer than this. */
#define SPIN_NS		10000000

enum kind { READ, FAULT, WRITE };
struct plan { uint32_t files, rows, largest_pages; };
struct row { uint32_t file, thread, page, pages, think_ns, kind; };
struct file { int descriptor; volatile char *mapping; };

static struct plan plan;
static uint32_t *file_pages;
static struct row *rows;
static struct file *files;
static char *buffer;
static double think_scale;
static size_t scored_from, next_row;
/* One thread runs at a time, and hands over to the thread of the next row. */
static sem_t turn[THREADS], finished;

/* The memory is touched now, so that it does not grow during the replay. */
static void *allocate(size_t size)
{
	void *memory = malloc(size);

	if (!memory)
		err(1, "cannot allocate %zu bytes", size);
	return memset(memory, 0xa5, size);
}

static void load(const char *path)
{
	FILE *file = fopen(path, "r");

	if (!file || !fread(&plan, sizeof(plan), 1, file))
		err(1, "%s", path);
	file_pages = allocate(plan.files * sizeof(*file_pages));
	rows = allocate(plan.rows * sizeof(*rows));
	if (fread(file_pages, sizeof(*file_pages), plan.files, file) != plan.files ||
	    fread(rows, sizeof(*rows), plan.rows, file) != plan.rows)
		errx(1, "%s: is truncated", path);
	posix_fadvise(fileno(file), 0, 0, POSIX_FADV_DONTNEED);
	fclose(file);
}

static int open_file(uint32_t number, int flags)
{
	char name[16];
	int descriptor;

	sprintf(name, "%u", number);
	if ((descriptor = open(name, flags, 0600)) < 0)
		err(1, "file %s", name);
	return descriptor;
}

/* Direct I/O keeps the data out of the page cache, which may have no room for it. */
static void fill(void)
{
	char *data = aligned_alloc(PAGE_BYTES, FILL_PAGES * PAGE_BYTES);

	memset(data, 0xa5, FILL_PAGES * PAGE_BYTES);
	for (uint32_t number = 0; number < plan.files; number++) {
		int descriptor = open_file(number, O_WRONLY | O_CREAT | O_EXCL | O_DIRECT);

		for (uint32_t left = file_pages[number], pages; left; left -= pages) {
			pages = left < FILL_PAGES ? left : FILL_PAGES;
			if (write(descriptor, data, pages * PAGE_BYTES) != pages * PAGE_BYTES)
				err(1, "cannot write file %u", number);
		}
		close(descriptor);
	}
}

static void open_files(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	limit.rlim_cur = limit.rlim_max;
	setrlimit(RLIMIT_NOFILE, &limit);
	files = allocate(plan.files * sizeof(*files));
	for (uint32_t number = 0; number < plan.files; number++) {
		struct file *file = &files[number];

		file->descriptor = open_file(number, O_RDWR);
		file->mapping = mmap(NULL, file_pages[number] * PAGE_BYTES, PROT_READ, MAP_SHARED, file->descriptor, 0);
		if (file->mapping == MAP_FAILED)
			err(1, "cannot map file %u", number);
	}
}

static void pause_for_counts(void)
{
	puts("paused");
	fflush(stdout);
	getchar();
}

static int64_t now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void think(int64_t ns)
{
	int64_t end = now_ns() + ns;

	if (ns > SPIN_NS)
		nanosleep(&(struct timespec){ ns / 1000000000, ns % 1000000000 }, NULL);
	while (now_ns() < end)
		;
}

static void replay(const struct row *row)
{
	const struct file *file = &files[row->file];
	ssize_t offset = row->page * PAGE_BYTES, size = row->pages * PAGE_BYTES, done = 0, moved;

	think(row->think_ns * think_scale);
	for (; done < size && row->kind == FAULT; done += PAGE_BYTES)
		file->mapping[offset + done];
	for (; done < size; done += moved) {
		moved = row->kind == READ ? pread(file->descriptor, buffer, size - done, offset + done) :
					    pwrite(file->descriptor, buffer, size - done, offset + done);
		if (moved <= 0)
			err(1, "row %zu of the replay failed", next_row + 1);
	}
}

static sem_t *turn_of_next_row(void)
{
	return next_row < plan.rows ? &turn[rows[next_row].thread % THREADS] : &finished;
}

static void *take_turns(void *own)
{
	while (!sem_wait(own)) {
		for (; turn_of_next_row() == own; next_row++) {
			if (next_row == scored_from)
				pause_for_counts();
			replay(&rows[next_row]);
		}
		sem_post(turn_of_next_row());
	}
	err(1, "a thread cannot wait for its turn");
}

static void start_threads(void)
{
	uint64_t needed = 0;
	pthread_t thread;

	for (size_t i = 0; i < plan.rows; i++)
		needed |= 1ULL << rows[i].thread % THREADS;
	sem_init(&finished, 0, 0);
	for (int i = 0; i < THREADS; i++)
		if (needed >> i & 1 && (sem_init(&turn[i], 0, 0) || pthread_create(&thread, NULL, take_turns, &turn[i])))
			errx(1, "cannot start a thread");
}

int main(int argc, char **argv)
{
	if (argc != 4 && argc != 5)
		errx(2, "usage: replayer FOLDER PLAN fill | replayer FOLDER PLAN SCORED_FROM SCALE");
	load(argv[2]);
	mkdir(argv[1], 0700);
	if (chdir(argv[1]))
		err(1, "%s", argv[1]);
	if (argc == 4) {
		fill();
		return 0;
	}
	scored_from = atol(argv[3]);
	think_scale = atof(argv[4]);
	buffer = allocate(plan.largest_pages * PAGE_BYTES);
	open_files();
	start_threads();
	pause_for_counts();
	sem_post(turn_of_next_row());
	sem_wait(&finished);
	pause_for_counts();
	return 0;
}

// SPDX-License-Identifier: MIT
/*
 * Replays requests open loop: each is submitted when it is due, whatever has become of the
 * others, and is timed from when it was due.
 *
 *   replayer [--write] DISK                  check the disk, and print its size in bytes
 *   replayer [--write] DISK PLAN RESULTS     read struct request, and write struct result
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define DEPTH		8192
#define MAX_SIZE	(256 << 20)
/* The end of a wait is spent spinning, because sleeping is too coarse. */
#define SPIN_NS		60000

struct request { int64_t due, offset, size, is_read; };
/* Both count from when it was due: until it was handed to the kernel, and until it was done. */
struct result { int64_t lateness, latency; };

static const char *disk;
static struct request *plan;
static struct result *results;
static size_t count;
static aio_context_t context;
static int64_t start;

static __attribute__((noreturn, format(printf, 1, 2))) void die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vfprintf(stderr, format, args);
	fputc('\n', stderr);
	_exit(1);
}

static int64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void wait_until(int64_t due)
{
	struct timespec wake = { (due - SPIN_NS) / 1000000000, (due - SPIN_NS) % 1000000000 };

	if (now() < due - SPIN_NS)
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
	while (now() < due)
		;
}

static void *reap(void *unused)
{
	struct io_event events[64];

	for (size_t done = 0; done < count;) {
		long got = syscall(SYS_io_getevents, context, 1, 64, events, NULL);
		int64_t time = now() - start;

		if (got < 0 && errno != EINTR)
			die("%s: cannot wait for requests: %m", disk);
		for (long i = 0; i < got; i++, done++) {
			const struct request *request = &plan[events[i].data];

			if (events[i].res != request->size)
				die("%s: the request at byte %ld failed: %s", disk, request->offset,
				    events[i].res < 0 ? strerror(-events[i].res) : "it was cut short");
			results[events[i].data].latency = time - request->due;
		}
	}
	return NULL;
}

/* The kernel refuses an exclusive open while a disk, or a part of it, is mounted or held. */
static int open_disk(bool write)
{
	struct stat status;
	int fd;

	if (stat(disk, &status))
		die("%s: %m", disk);
	if (!S_ISBLK(status.st_mode) && !S_ISREG(status.st_mode))
		die("%s: is neither a block device nor a file", disk);
	fd = open(disk, O_DIRECT | (!write ? O_RDONLY : S_ISBLK(status.st_mode) ? O_RDWR | O_EXCL : O_RDWR));
	if (fd < 0 && errno == EBUSY)
		die("%s: is mounted or held, and will not be written to: name a spare disk", disk);
	if (fd < 0)
		die("%s: cannot open it for direct I/O: %m", disk);
	return fd;
}

/* Returns the largest size. Nothing is submitted unless all of the plan is sound. */
static size_t load_plan(const char *path, int64_t capacity, bool write)
{
	FILE *file = fopen(path, "r");
	struct stat status;
	size_t largest = 1;

	if (!file || fstat(fileno(file), &status))
		die("%s: %m", path);
	count = status.st_size / sizeof(*plan);
	plan = malloc(status.st_size + 1);
	results = malloc(count * sizeof(*results) + 1);
	if (!plan || !results || status.st_size % sizeof(*plan) || fread(plan, sizeof(*plan), count, file) != count)
		die("%s: cannot read the plan", path);
	/* Touch every page now, so that no page fault is timed. */
	memset(results, 0xff, count * sizeof(*results));
	for (size_t i = 0; i < count; i++) {
		if (!plan[i].is_read && !write)
			die("%s: the workload writes, which destroys the disk's data: allow that with disk.write=true", disk);
		if (plan[i].size <= 0 || plan[i].size > MAX_SIZE || plan[i].offset < 0 ||
		    plan[i].offset > capacity - plan[i].size)
			die("%s: request %zu is outside the disk, empty, or over 256 MiB", disk, i + 1);
		if ((size_t)plan[i].size > largest)
			largest = plan[i].size;
	}
	fclose(file);
	return largest;
}

/* Random, because a drive may treat zeros specially. */
static void *buffer(size_t size)
{
	uint64_t *words, state = 1;

	size = (size + 4095) / 4096 * 4096;
	words = aligned_alloc(4096, size);
	if (!words)
		die("there is no memory for the requests");
	for (size_t i = 0; i < size / sizeof(*words); i++)
		words[i] = state = state * 6364136223846793005ULL + 1442695040888963407ULL;
	return words;
}

static void submit_all(int fd, void *written, void *read)
{
	for (size_t i = 0; i < count; i++) {
		struct iocb block = {
			.aio_data = i,
			.aio_lio_opcode = plan[i].is_read ? IOCB_CMD_PREAD : IOCB_CMD_PWRITE,
			.aio_fildes = fd,
			.aio_buf = (uintptr_t)(plan[i].is_read ? read : written),
			.aio_nbytes = plan[i].size,
			.aio_offset = plan[i].offset,
		}, *blocks = &block;

		wait_until(start + plan[i].due);
		for (;;) {
			results[i].lateness = now() - start - plan[i].due;
			if (syscall(SYS_io_submit, context, 1, &blocks) == 1)
				break;
			if (errno != EAGAIN)
				die("%s: cannot submit request %zu: %m", disk, i + 1);
			usleep(100);
		}
	}
}

int main(int argc, char **argv)
{
	bool write = argc > 1 && !strcmp(argv[1], "--write");
	void *written, *read;
	int64_t capacity;
	pthread_t reaper;
	size_t largest;
	FILE *out;
	int fd;

	argc -= write;
	argv += write;
	if (argc != 2 && argc != 4)
		die("usage: replayer [--write] DISK [PLAN RESULTS]");
	disk = argv[1];
	fd = open_disk(write);
	capacity = lseek(fd, 0, SEEK_END);
	if (argc == 2)
		return printf("%ld\n", capacity) < 0;

	largest = load_plan(argv[2], capacity, write);
	written = buffer(largest);
	read = buffer(largest);
	out = fopen(argv[3], "wx");
	if (!out)
		die("%s: %m", argv[3]);
	if (syscall(SYS_io_setup, DEPTH, &context))
		die("cannot have %d requests in flight: %m: raise fs.aio-max-nr", DEPTH);
	prctl(PR_SET_TIMERSLACK, 1);
	start = now() + 20000000;
	if (pthread_create(&reaper, NULL, reap, NULL))
		die("cannot start a thread");
	submit_all(fd, written, read);
	pthread_join(reaper, NULL);
	if (fwrite(results, sizeof(*results), count, out) != count || fclose(out))
		die("%s: %m", argv[3]);
	return 0;
}

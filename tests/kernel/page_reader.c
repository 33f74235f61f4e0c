/*
 * page_reader MODE FOLDER [STEPS [SEED [ROUNDS [PAGES]]]]: reads eight files, and fails at a wrong byte.
 *
 *   fill     creates the files
 *   cached   prints how many of their pages are in the page cache
 *   drop     evicts those pages
 *   walk     makes STEPS reads of PAGES each, in an order that depends on SEED, and opens the file for each
 *   cold     does the same, but evicts the pages before each round
 *   patient  is like cold, but waits up to 0.2 s for each page to be prefetched before it reads that
 *   churn    is like cold, and between reads changes the files that are about to be read
 *   unmount  unmounts, freezes or remounts the folder STEPS times, each right after a read that leads to
 *            prefetches, and prints how often the disk was busy then. $DISK and $TYPE say what is mounted
 *   scan     reads the first STEPS pages of one file in order
 *   fault    touches the middle page of one file through a mapping that is advised to be sequential
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <unistd.h>

#define FILES 8
#define PAGES 512
#define PAGE 4096
#define WORDS (PAGE / 8)
/* Churn keeps to the first pages of each file, so that rewriting one is quick. */
#define CHURNED_PAGES 32

#define FREEZE _IOWR('X', 119, int)
#define THAW _IOWR('X', 120, int)

#define CHECK(call) ({ long result = (long)(call); if (result < 0) err(1, "%s", #call); result; })

/* Which write each page has last had. A hole has -1. */
static int version[FILES][PAGES], writes;
static uint64_t buffer[PAGES][WORDS] __attribute__((aligned(PAGE)));

static const char *name_of(int file)
{
	static char name[2];

	name[0] = 'a' + file;
	return name;
}

static int open_file(int file, int flags)
{
	return CHECK(open(name_of(file), flags | O_NOATIME, 0600));
}

static uint64_t word_at(int file, int page, int word)
{
	return version[file][page] < 0 ? 0 : (uint64_t)version[file][page] << 32 | file << 28 | page << 12 | (word + 1);
}

/* Write pages in their next version, and close the file. */
static void write_pages(int descriptor, int file, int first, int count)
{
	for (int page = first; page < first + count; page++) {
		version[file][page] = writes;
		for (int word = 0; word < WORDS; word++)
			buffer[page][word] = word_at(file, page, word);
	}
	if (pwrite(descriptor, buffer[first], count * PAGE, first * PAGE) != count * PAGE)
		err(1, "pwrite");
	CHECK(fdatasync(descriptor));
	close(descriptor);
}

static void verify(const uint64_t *data, int file, int page)
{
	for (int word = 0; word < WORDS; word++)
		if (data[word] != word_at(file, page, word))
			errx(1, "file %d, page %d has %lx, and should have %lx", file, page, data[word],
			     word_at(file, page, word));
}

static void read_pages(int descriptor, int file, int first, int count)
{
	if (pread(descriptor, buffer, count * PAGE, first * PAGE) != count * PAGE)
		err(1, "pread of file %d, page %d", file, first);
	for (int page = 0; page < count; page++)
		verify(buffer[page], file, first + page);
}

static void *map_file(int descriptor)
{
	return (void *)CHECK(mmap(NULL, PAGES * PAGE, PROT_READ, MAP_SHARED, descriptor, 0));
}

static void drop(void)
{
	for (int file = 0; file < FILES; file++) {
		int descriptor = open_file(file, O_RDONLY);

		posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
		close(descriptor);
	}
}

static int count_cached(void)
{
	unsigned char is_cached[PAGES];
	int count = 0;

	for (int file = 0; file < FILES; file++) {
		CHECK(mincore(map_file(open_file(file, O_RDONLY)), PAGES * PAGE, is_cached));
		for (int page = 0; page < PAGES; page++)
			count += is_cached[page] & 1;
	}
	return count;
}

/* Change a page that a prefetch may be reading, in one of six ways. */
static void change(int file, int page)
{
	int descriptor = open_file(file, O_RDWR);

	switch (++writes % 6) {
	case 0:
		CHECK(ftruncate(descriptor, page * PAGE));
		usleep(2000);
		CHECK(ftruncate(descriptor, CHURNED_PAGES * PAGE));
		while (page < CHURNED_PAGES)
			version[file][page++] = -1;
		break;
	case 1:
		CHECK(fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, page * PAGE, PAGE));
		version[file][page] = -1;
		break;
	case 2:
		write_pages(open_file(file, O_WRONLY | O_DIRECT), file, page, 1);
		break;
	case 3:
		write_pages(open_file(file, O_WRONLY), file, page, 1);
		break;
	case 4:
		/* The new file usually gets the old one's inode number. */
		close(descriptor);
		CHECK(unlink(name_of(file)));
		write_pages(open_file(file, O_WRONLY | O_CREAT | O_DIRECT), file, 0, CHURNED_PAGES);
		return;
	default:
		write_pages(open_file(FILES, O_WRONLY | O_CREAT | O_DIRECT), file, 0, CHURNED_PAGES);
		CHECK(rename("i", name_of(file)));
	}
	close(descriptor);
}

static void await_page(int descriptor, int page)
{
	char *data = map_file(descriptor);
	unsigned char is_cached = 0;

	for (int turn = 0; turn < 200; turn++) {
		CHECK(mincore(data + page * PAGE, PAGE, &is_cached));
		if (is_cached & 1)
			break;
		usleep(1000);
	}
	munmap(data, PAGES * PAGE);
}

static void walk(const char *mode, int steps, int seed, int rounds, int pages)
{
	int churns = !strcmp(mode, "churn"), order[FILES * PAGES] = {};
	int places = FILES * (churns ? CHURNED_PAGES : PAGES) / pages;

	srandom(seed);
	for (int i = 0; i < places; i++) {
		int other = random() % (i + 1);

		order[i] = order[other];
		order[other] = i;
	}
	while (rounds--) {
		if (strcmp(mode, "walk"))
			drop();
		for (int step = 0; step < steps; step++) {
			int place = order[step % places], soon = order[(step + 1 + random() % 4) % places];
			int descriptor = open_file(place % FILES, O_RDONLY);

			if (!strcmp(mode, "patient"))
				await_page(descriptor, place / FILES * pages);
			read_pages(descriptor, place % FILES, place / FILES * pages, pages);
			close(descriptor);
			if (churns && random() % 16 == 0)
				change(soon % FILES, soon / FILES);
			else if (!churns)
				usleep(1000);
		}
	}
}

/* Read two adjacent extents. The second has been prefetched, so this returns while the worker reacts to it. */
static void provoke_prefetches(int step)
{
	int file = step % FILES, descriptor = open_file(file, O_RDONLY);

	drop();
	read_pages(descriptor, file, 0, 16);
	usleep(100000);
	read_pages(descriptor, file, 16, 16);
	close(descriptor);
}

static int unmount_repeatedly(const char *folder, int steps)
{
	char disk[64], statistics[64];
	int busy = 0, in_flight;

	snprintf(disk, sizeof(disk), "/dev/%s", getenv("DISK"));
	snprintf(statistics, sizeof(statistics), "/sys/block/%s/inflight", getenv("DISK"));
	in_flight = CHECK(open(statistics, O_RDONLY));
	for (int step = 0; step < steps; step++) {
		CHECK(chdir(folder));
		provoke_prefetches(step);
		CHECK(chdir("/"));
		/* With no pause, the worker is still at work. After one, the disk is. */
		if (step % 3) {
			usleep(random() % 10000);
			CHECK(pread(in_flight, statistics, sizeof(statistics), 0));
			busy += atoi(statistics) > 0;
		}
		if (step % 4 == 1) {
			int root = CHECK(open(folder, O_RDONLY));

			CHECK(ioctl(root, FREEZE, 0));
			CHECK(fchdir(root));
			provoke_prefetches(step);
			CHECK(ioctl(root, THAW, 0));
			close(root);
		} else if (step % 4 == 3) {
			CHECK(mount(NULL, folder, NULL, MS_REMOUNT | MS_RDONLY, NULL));
			CHECK(mount(NULL, folder, NULL, MS_REMOUNT, NULL));
		} else {
			CHECK(umount(folder));
			CHECK(mount(disk, folder, getenv("TYPE"), 0, NULL));
		}
	}
	return busy;
}

int main(int argc, char **argv)
{
	const char *mode = argv[1];
	int steps = argc > 3 ? atoi(argv[3]) : 0;

	CHECK(chdir(argv[2]));
	if (!strcmp(mode, "fill")) {
		for (int file = 0; file < FILES; file++)
			write_pages(open_file(file, O_WRONLY | O_CREAT | O_DIRECT), file, 0, PAGES);
	} else if (!strcmp(mode, "cached")) {
		printf("%d\n", count_cached());
	} else if (!strcmp(mode, "drop")) {
		drop();
	} else if (!strcmp(mode, "unmount")) {
		printf("%d\n", unmount_repeatedly(argv[2], steps));
	} else if (!strcmp(mode, "scan")) {
		for (int descriptor = open_file(0, O_RDONLY), page = 0; page < steps; page++) {
			read_pages(descriptor, 0, page, 1);
			usleep(1000);
		}
	} else if (!strcmp(mode, "fault")) {
		char *data = map_file(open_file(0, O_RDONLY));

		CHECK(madvise(data, PAGES * PAGE, MADV_SEQUENTIAL));
		verify((uint64_t *)(data + PAGES / 2 * PAGE), 0, PAGES / 2);
	} else {
		walk(mode, steps, argc > 4 ? atoi(argv[4]) : 0, argc > 5 ? atoi(argv[5]) : 1,
		     argc > 6 ? atoi(argv[6]) : 1);
	}
	return 0;
}

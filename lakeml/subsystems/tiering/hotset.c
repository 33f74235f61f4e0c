/*
 * hotset OUT PAGES FAST_PAGES FAST_NODE SLOW_NODE SECONDS SEED UNRULY
 *
 * Writes to its pages at a steady pace. Nine in ten writes go to a tenth of the pages, and that
 * tenth moves every two seconds. It asks the kernel where each page that it wrote to lies, and at
 * the end checks every word. An unruly one also has huge pages, forks, and maps and unmaps memory.
 */
#define _GNU_SOURCE
#include <linux/mempolicy.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WORDS		512
#define HUGE		(2 << 20)
#define TICKS_A_SECOND	50
#define MOST_A_TICK	4096
#define CHECK(good)	((good) ? 0 : (perror(#good), exit(1), 0))

static uint64_t (*memory)[WORDS], *writes;
static long pages, fast_node;

static void *mapped(size_t size, int advice)
{
	char *start = mmap(NULL, size + HUGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(start != MAP_FAILED);
	madvise(start, size + HUGE, advice);
	return start;
}

/* As first-touch does: the fast node until its budget is spent, and then the slow one. */
static void fill(long fast_pages, long slow_node)
{
	for (long page = 0; page < pages; page++) {
		unsigned long nodes = 1UL << (page < fast_pages ? fast_node : slow_node);

		if (fast_node != slow_node && (!page || page == fast_pages))
			CHECK(!syscall(SYS_set_mempolicy, MPOL_PREFERRED, &nodes, 65));
		for (long word = 0; word < WORDS; word++)
			memory[page][word] = page * WORDS + word;
	}
}

static int is_intact(void)
{
	for (long page = 0; page < pages; page++)
		for (long word = 0; word < WORDS; word++)
			if (memory[page][word] != page * WORDS + word + (word ? 0 : writes[page]))
				return 0;
	return 1;
}

static long count_fast(void **addresses, long count)
{
	static int nodes[MOST_A_TICK];
	long fast = 0;

	CHECK(!syscall(SYS_move_pages, 0, count, addresses, NULL, nodes, 0));
	while (count--)
		fast += nodes[count] == fast_node;
	return fast;
}

static long all_fast(void)
{
	static void *addresses[MOST_A_TICK];
	long fast = 0;

	for (long page = 0; page < pages;) {
		long count = 0;

		while (count < MOST_A_TICK && page < pages)
			addresses[count++] = memory[page++];
		fast += count_fast(addresses, count);
	}
	return fast;
}

/* A child checks its copy while the parent's pages are written to and moved. */
static void misbehave(long tick)
{
	char *scrap = mapped(HUGE, MADV_NOHUGEPAGE);

	memset(scrap, 1, HUGE / 16);
	if (tick % TICKS_A_SECOND == TICKS_A_SECOND - 1 && !fork()) {
		usleep(500000);
		_exit(!is_intact());
	}
	munmap(scrap, 2 * HUGE);
}

int main(int argc, char **argv)
{
	static void *written[MOST_A_TICK];
	long hot_start = 0, each, ticks, unruly, intact = 1;
	struct timespec due;
	int status;
	FILE *out;

	CHECK(argc == 9 && (out = fopen(argv[1], "w")));
	pages = atol(argv[2]);
	fast_node = atol(argv[4]);
	ticks = atof(argv[6]) * TICKS_A_SECOND;
	srandom(atol(argv[7]) + 1);
	unruly = atol(argv[8]);
	each = pages / 10 < MOST_A_TICK ? pages / 10 : MOST_A_TICK;
	memory = mapped(pages * sizeof(*memory), unruly ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
	memory = (void *)(((uintptr_t)memory + HUGE - 1) / HUGE * HUGE);
	CHECK(writes = calloc(pages, sizeof(*writes)));
	fill(atol(argv[3]), atol(argv[5]));

	fprintf(out, "{\"fast_shares\": [");
	clock_gettime(CLOCK_MONOTONIC, &due);
	for (long tick = 0; tick < ticks; tick++) {
		if (tick % (2 * TICKS_A_SECOND) == 0)
			hot_start = random() % (pages - pages / 10);
		for (long i = 0; i < each; i++) {
			long page = random() % 10 ? hot_start + random() % (pages / 10) : random() % pages;

			writes[page]++;
			memory[page][0]++;
			written[i] = memory[page];
		}
		fprintf(out, "%s%.4f", tick ? ", " : "", (double)count_fast(written, each) / each);
		if (unruly)
			misbehave(tick);
		due.tv_nsec += 1000000000 / TICKS_A_SECOND;
		due.tv_sec += due.tv_nsec / 1000000000;
		due.tv_nsec %= 1000000000;
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &due, NULL);
	}
	fprintf(out, "], \"ticks_a_second\": %d, \"fast_pages\": %ld, ", TICKS_A_SECOND, all_fast());
	while (wait(&status) > 0)
		intact &= !status;
	fprintf(out, "\"intact\": %s}\n", intact && is_intact() ? "true" : "false");
	CHECK(!fclose(out));
	return 0;
}

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What a prefetcher remembers. A circular log holds the latest reads, so the entries after a read's last
 * occurrence are its successors. Two key tables, as the keyed history has them, lead from a read's first
 * page to that occurrence, and from each chunk of 64 pages to what has happened in it.
 *
 * Time is a position in the log. It starts at 1 and wraps around, so positions are compared by their age.
 */
#ifndef LAKEML_PREFETCH_TABLES_H
#define LAKEML_PREFETCH_TABLES_H

#include "../../portable/history/key_set.h"
#include "prefetch.h"

#define CHUNK_PAGES	64
#define THREADS		32
#define RECENT_READS	8
/* A sequential run of this many pages is a scan. */
#define SCAN_PAGES	256
#define SCANS		256
/* Two entries of the log count as near if they are at most this far apart. */
#define NEAR		24

struct logged_read {
	u32 file, page;
	u32 previous;		/* the position of the last read that began at this page, or 0 */
	u8 pages;		/* at most LAKEML_CANDIDATE_PAGES */
	u8 thread;		/* a hash */
	u8 uses;		/* how many reads had begun at this page before */
	u8 repeats : 4;		/* how many of those in a row were foreseen, this one included */
	u8 is_read_since : 1;
};

struct chunk {
	u64 seen;		/* the pages that have ever been read */
	u64 pending;		/* the pages that have been prefetched, and not yet read or given up on */
	u32 left;		/* when the visit before the present one ended, or 0 */
	/* The last read that ended here: the page after it, and the sequential run that it extended. */
	u8 next_page;
	u8 run_reads;
	u16 run_pages;
};

/* A way is empty if its key is 0. A new key evicts the one in its set that has been idle longest. */
struct keys {
	struct lakeml_key_set *sets;
	u32 *used;		/* for each way, the position of its last use */
	u32 count;
};

struct thread {
	u32 id;
	u32 file, page, end;	/* its last read */
	s32 stride;
	u32 strides;		/* how many times in a row the stride has repeated */
	u32 streak;
	u32 cursor;		/* the place in the log whose successors it seems to be reading, or 0 */
	u32 strayed;		/* the reads since one came near the cursor */
	u32 reads;
	/* For each of its recent reads, the positions of its last two occurrences. */
	u32 recent[RECENT_READS][2];
};

struct issue {
	u32 file, page;
	u32 position;
	u64 pages;
};

struct source {
	u32 position;
	u32 support;
	enum lakeml_source kind;
};

struct lakeml_prefetcher {
	u32 now;		/* the position of the last read */
	u32 log_size;
	u32 log_head;		/* the index of the last read */
	struct logged_read *log;
	struct keys starts, chunk_keys;
	struct chunk *chunks;
	struct thread threads[THREADS];
	u64 scans[SCANS];	/* a file and the page that its scan has reached */
	/* Moving averages, in 65,536ths. */
	u32 foreseen_lately, foreseen_usually, sequential_lately;

	/* What lakeml_prefetch_observe() has found out about the last read. */
	struct lakeml_read read;
	struct thread *thread;
	struct chunk at_end;
	struct source sources[3];	/* the best supported first */
	u32 source_count;

	/* The ledger: a queue of the prefetches that may still be pending. */
	struct issue *issues;
	u32 issue_size, issue_first, issue_count;
	struct lakeml_prefetch_counts counts;
	/* The pages that have been spent beyond the allowance, in thousandths, and the counts that it includes. */
	s64 overdraft;
	u64 charged_unused, charged_needed;
};

static __always_inline s64 key_of(u32 file, u32 number)
{
	return (u64)file << 32 | number;
}

static __always_inline u64 low_bits(u32 count)
{
	return count < 64 ? (1ULL << count) - 1 : ~0ULL;
}

static __always_inline u32 count_bits(u64 word)
{
	word -= word >> 1 & 0x5555555555555555ULL;
	word = (word & 0x3333333333333333ULL) + (word >> 2 & 0x3333333333333333ULL);
	return ((word + (word >> 4)) & 0x0f0f0f0f0f0f0f0fULL) * 0x0101010101010101ULL >> 56;
}

static __always_inline u32 is_near(u32 position, u32 other)
{
	return (position != 0) & (other != 0) & (position - other + NEAR <= 2 * NEAR);
}

/* Return the log's entry at a position, or NULL if that has been overwritten or is 0. */
static __always_inline struct logged_read *logged_at(const struct lakeml_prefetcher *prefetcher, u32 position)
{
	u32 age = prefetcher->now - position, head = prefetcher->log_head;

	if (!position || age >= prefetcher->log_size)
		return NULL;
	return &prefetcher->log[age <= head ? head - age : head + prefetcher->log_size - age];
}

/* Return the chunk that holds a page, or NULL if nothing is known of it. */
static __always_inline struct chunk *find_chunk(const struct lakeml_prefetcher *prefetcher, u32 file, u32 page)
{
	s64 key = key_of(file, page / CHUNK_PAGES);
	u32 set = lakeml_set_of(key, prefetcher->chunk_keys.count);
	u32 way = lakeml_way_of(&prefetcher->chunk_keys.sets[set], key);

	return way < LAKEML_WAYS ? &prefetcher->chunks[set * LAKEML_WAYS + way] : NULL;
}

/* prefetch.c. The chunk is added if it is missing. */
struct chunk *lakeml_claim_chunk(struct lakeml_prefetcher *prefetcher, u32 file, u32 page);
/* ledger.c. Count a read, which has asked for that many pending pages. */
void lakeml_ledger_read(struct lakeml_prefetcher *prefetcher, const struct lakeml_read *read, u32 pending);

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The prefetcher, which the module and the simulator both run. For each read, the caller
 *
 *  1. passes it to lakeml_prefetch_observe(),
 *  2. gets candidates and their features from lakeml_prefetch_propose(),
 *  3. gives each candidate a chance of being used, by a model or by lakeml_rule_chance(),
 *  4. and fetches those that lakeml_prefetch_is_worth(), which it reports to lakeml_prefetch_issued().
 *
 * Nothing here allocates, locks or sleeps. One thread at a time may use a prefetcher.
 */
#ifndef LAKEML_PREFETCH_H
#define LAKEML_PREFETCH_H

#include "../../portable/port.h"

/* One bit of a word stands for each page of a candidate. */
#define LAKEML_CANDIDATE_PAGES	64
#define LAKEML_MAX_CANDIDATES	16
/* A prefetch is used in time if one of this many next reads asks for its pages. */
#define LAKEML_HORIZON_READS	512
/* A read at or beyond this page, which is 16 TiB into its file, is not passed to the prefetcher. */
#define LAKEML_PREFETCH_PAGE_LIMIT 0xffff0000U
/* The least and the most memory for a prefetcher's tables. */
#define LAKEML_MIN_TABLE_KIB	64
#define LAKEML_MAX_TABLE_KIB	(1 << 20)

/* A read of a file's pages, or a page fault, as it began. */
struct lakeml_read {
	u32 file;		/* any number but 0 that stands for this file alone */
	u32 thread;
	u32 page, pages;
	u32 absent;		/* how many of its pages were not in the page cache */
	u32 arriving;		/* how many were there, but still being read from the device */
};

/* An extent that may be read soon. */
struct lakeml_candidate {
	u32 file;
	u32 page, pages;
	u32 reads;		/* the number of reads that are expected to ask for it */
	u64 absent;		/* bit N is set if page + N is not in the page cache */
};

/* A feature whose name ends in LOG is four times the binary logarithm of one more than its amount. */
enum lakeml_prefetch_feature {
	/* The candidate. It may be of several kinds, and its other features are then those of the first. */
	LAKEML_P_IS_SUCCESSOR,
	LAKEML_P_IS_SEQUENTIAL,
	LAKEML_P_IS_STRIDED,
	LAKEML_P_DEPTH_LOG,		/* the number of reads until it is expected */
	LAKEML_P_PAGES_LOG,
	LAKEML_P_ABSENT_LOG,
	LAKEML_P_DISTANCE_LOG,		/* in pages from the read's end; the most for another file */
	LAKEML_P_VOTES,			/* how many times it has been proposed for this read */
	/* A successor. Its source is the place in the log that it follows. These are 0 for other candidates. */
	LAKEML_P_SOURCE,		/* an enum lakeml_source */
	LAKEML_P_SUPPORT,		/* how many of the thread's last eight reads also came near the source */
	LAKEML_P_REPEATS,		/* how many times in a row it had been foreseen when it was logged */
	LAKEML_P_FOLLOWED_BEFORE,	/* whether it also followed the source the time before */
	LAKEML_P_READ_SINCE,		/* whether it has been read since it was logged */
	LAKEML_P_USES_LOG,
	/* For a successor, the age of its entry. For others, the reads since this part of the file was left. */
	LAKEML_P_AGE_LOG,
	/* A sequential or strided extent: the eighths of its absent pages that have ever been read. */
	LAKEML_P_SEEN,
	/* The read. */
	LAKEML_P_STALLS,
	LAKEML_P_READ_PAGES_LOG,
	LAKEML_P_READ_USES_LOG,
	LAKEML_P_RUN_LOG,		/* the sequential reads that led to it, or for a strided extent the strides */
	LAKEML_P_STREAK_LOG,		/* the thread's foreseen reads in a row */
	LAKEML_P_DENSITY_LOG,		/* the pages that have ever been read among the 64 around it */
	/* Moving averages over all reads, in 32nds. */
	LAKEML_P_FORESEEN_LATELY,
	LAKEML_P_FORESEEN_USUALLY,
	LAKEML_P_SEQUENTIAL_LATELY,
	LAKEML_PREFETCH_FEATURES
};

enum lakeml_source {
	LAKEML_SOURCE_LAST = 1,		/* the last time that this read's first page began a read */
	LAKEML_SOURCE_EARLIER,		/* the time before that */
	LAKEML_SOURCE_CURSOR,		/* where the thread's earlier reads had led, if this one went elsewhere */
};

extern const char *const lakeml_prefetch_names[LAKEML_PREFETCH_FEATURES];
/* Each feature lies between 0 and this. */
extern const u8 lakeml_prefetch_highest[LAKEML_PREFETCH_FEATURES];

/* The candidates of one read, the most urgent first. */
struct lakeml_proposal {
	u32 count;
	struct lakeml_candidate candidate[LAKEML_MAX_CANDIDATES];
	s64 features[LAKEML_MAX_CANDIDATES][LAKEML_PREFETCH_FEATURES];
};

/* Counts of pages since the prefetcher was created. */
struct lakeml_prefetch_counts {
	u64 missed;		/* absent when they were read */
	u64 prefetched;
	u64 used;		/* prefetched, and there when they were read */
	u64 late;		/* prefetched, and still arriving when they were read */
	u64 wasted;		/* prefetched, and evicted or given up on before any read */
};

/* What a prefetch may cost. Both are in thousandths. */
struct lakeml_prefetch_terms {
	/* The stalls that a candidate must be expected to save, for each page that it is expected to waste. */
	u32 price;
	/* The pages that may be wasted for each page that readers need. The price rises to keep to this. */
	u32 allowance;
};

/* The settings of the hand-written rules. Odds are in thousandths, and chance.c has the formulas. */
enum lakeml_rule_setting {
	LAKEML_R_SEQUENTIAL,	/* the odds of a sequential extent after a lone read */
	LAKEML_R_RUN,		/* what each doubling of the run adds to those odds */
	LAKEML_R_SEEN,		/* the percentage of them that is left if the extent has never been read */
	LAKEML_R_SUCCESSOR,	/* the odds of a successor without any evidence */
	LAKEML_R_REPEATS,	/* what each repeat adds to those odds */
	LAKEML_R_SUPPORT,	/* what the square of its support adds */
	LAKEML_R_DEPTH,		/* the percentage of any odds that is left for each doubling of the depth */
	LAKEML_R_OTHER_SOURCES,	/* the percentage that is left if the source is not the last time */
	LAKEML_RULE_SETTINGS
};

struct lakeml_prefetcher;

/* Lay out an empty prefetcher in zeroed memory, aligned to 64 bytes, of a size within the limits above. */
struct lakeml_prefetcher *lakeml_prefetch_create(void *memory, size_t size);
const struct lakeml_prefetch_counts *lakeml_prefetch_counts(const struct lakeml_prefetcher *prefetcher);

/*
 * Learn from a read, and settle the prefetches that it uses. Return false if it stays within the
 * page on which its thread's last read ended. Such a read teaches nothing, and has no candidates.
 */
bool lakeml_prefetch_observe(struct lakeml_prefetcher *prefetcher, const struct lakeml_read *read);

/*
 * Return a bit for each of up to 64 pages that could be fetched: it lies within the file, and is not
 * in the page cache. Return 0 for a file that is gone.
 */
typedef u64 lakeml_absent_fn(void *context, u32 file, u32 page, u32 pages);

/* Propose the candidates of the last observed read. Those without absent pages are left out. */
void lakeml_prefetch_propose(struct lakeml_prefetcher *prefetcher, lakeml_absent_fn *absent, void *context,
			     struct lakeml_proposal *proposal);

/* Return a rule's estimate of a candidate's chance, in thousandths. Any settings are safe. */
s64 lakeml_rule_chance(const u32 settings[LAKEML_RULE_SETTINGS], const s64 *features);

/* Return whether a candidate is worth its bytes. The @chance is in thousandths, and any value is safe. */
bool lakeml_prefetch_is_worth(struct lakeml_prefetcher *prefetcher, const struct lakeml_prefetch_terms *terms,
			      const struct lakeml_candidate *candidate, s64 chance);
/* Note that the candidate's absent pages are being fetched. */
void lakeml_prefetch_issued(struct lakeml_prefetcher *prefetcher, const struct lakeml_candidate *candidate);

/*
 * Return whether a page continues a long sequential scan. The prefetcher leaves those to Linux's
 * readahead, and holds that back everywhere else: a read that misses fetches only its own pages.
 * Unlike all other functions here, this one may be called at any time, by any number of threads.
 */
bool lakeml_prefetch_is_scan(const struct lakeml_prefetcher *prefetcher, u32 file, u32 page);

/* Waits for a candidate's label, which is the share of its absent pages that is used in time. */
struct lakeml_watch {
	u32 file, page;
	u32 reads_left;
	u32 absent;		/* how many pages were absent */
	u64 unread;		/* those of them that no read has asked for yet */
};

void lakeml_watch_start(struct lakeml_watch *watch, const struct lakeml_candidate *candidate);
/* Show a watch the next read that was observed. Return the label in thousandths, or -1 while it is open. */
s64 lakeml_watch_read(struct lakeml_watch *watch, const struct lakeml_read *read);

#endif

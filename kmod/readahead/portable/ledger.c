// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Counts what becomes of prefetched pages, and prices candidates so that the waste keeps to its allowance. */
#include "tables.h"

/* A page that has not been read within this many reads counts as wasted. */
#define PATIENCE_READS	(4 * LAKEML_HORIZON_READS)
/*
 * The price doubles for each so many pages that have been spent beyond the allowance. That number grows
 * with the pages that have been needed, so that the price finds its level early, and is steady later.
 */
#define MIN_DOUBLING_PAGES	32
#define MAX_DOUBLING_PAGES	256
/* No candidate counts as certain, so a rising price holds back even an overconfident model. */
#define MAX_CHANCE	990
/* From this many doublings on, nothing is fetched, however sure the model is. */
#define MAX_DOUBLINGS	12

const struct lakeml_prefetch_counts *lakeml_prefetch_counts(const struct lakeml_prefetcher *prefetcher)
{
	return &prefetcher->counts;
}

/* Return the bits of an extent's pages that lie in its first chunk, or with @half set in its second. */
static u64 in_chunk(u32 page, u64 pages, u32 half)
{
	return half ? pages >> 1 >> (CHUNK_PAGES - 1 - page % CHUNK_PAGES) : pages << page % CHUNK_PAGES;
}

static void give_up_oldest(struct lakeml_prefetcher *prefetcher)
{
	const struct issue *issue = &prefetcher->issues[prefetcher->issue_first];
	u32 half;

	for (half = 0; half < 2; half++) {
		u64 pages = in_chunk(issue->page, issue->pages, half);
		struct chunk *chunk = pages ? find_chunk(prefetcher, issue->file, issue->page + half * CHUNK_PAGES) : NULL;

		if (chunk) {
			prefetcher->counts.wasted += count_bits(chunk->pending & pages);
			chunk->pending &= ~pages;
		}
	}
	prefetcher->issue_first = prefetcher->issue_first + 1 < prefetcher->issue_size ? prefetcher->issue_first + 1 : 0;
	prefetcher->issue_count--;
}

void lakeml_ledger_read(struct lakeml_prefetcher *prefetcher, const struct lakeml_read *read, u32 pending)
{
	struct lakeml_prefetch_counts *counts = &prefetcher->counts;
	/* Only counts are known. Absent pages are taken for those that were not prefetched, as far as they go. */
	u32 present = lakeml_min(pending, read->pages - lakeml_min(read->absent, read->pages));
	u32 late = lakeml_min(present, read->arriving);

	counts->missed += read->absent;
	counts->used += present - late;
	counts->late += late;
	counts->wasted += pending - present;
	while (prefetcher->issue_count &&
	       prefetcher->now - prefetcher->issues[prefetcher->issue_first].position > PATIENCE_READS)
		give_up_oldest(prefetcher);
}

void lakeml_prefetch_issued(struct lakeml_prefetcher *prefetcher, const struct lakeml_candidate *candidate)
{
	u32 half, last;

	if (prefetcher->issue_count == prefetcher->issue_size)
		give_up_oldest(prefetcher);
	last = prefetcher->issue_first + prefetcher->issue_count++;
	prefetcher->issues[last < prefetcher->issue_size ? last : last - prefetcher->issue_size] =
		(struct issue){ candidate->file, candidate->page, prefetcher->now, candidate->absent };
	for (half = 0; half < 2; half++) {
		u64 pages = in_chunk(candidate->page, candidate->absent, half);
		struct chunk *chunk;

		if (!pages)
			continue;
		chunk = lakeml_claim_chunk(prefetcher, candidate->file, candidate->page + half * CHUNK_PAGES);
		/* A pending page that is absent again has been evicted unused. */
		prefetcher->counts.wasted += count_bits(chunk->pending & pages);
		prefetcher->counts.prefetched += count_bits(pages);
		chunk->pending |= pages;
	}
}

/* A prefetched page is charged at once, and refunded if it is read. Unspent allowance is not saved up. */
static void update_overdraft(struct lakeml_prefetcher *prefetcher, u32 allowance)
{
	const struct lakeml_prefetch_counts *counts = &prefetcher->counts;
	u64 unused = counts->prefetched - counts->used - counts->late;
	u64 needed = counts->missed + counts->used + counts->late;
	s64 change = 1000 * (unused - prefetcher->charged_unused) - allowance * (needed - prefetcher->charged_needed);

	prefetcher->overdraft = lakeml_clamp(prefetcher->overdraft + change, 0, S64_MAX);
	prefetcher->charged_unused = unused;
	prefetcher->charged_needed = needed;
}

bool lakeml_prefetch_is_worth(struct lakeml_prefetcher *prefetcher, const struct lakeml_prefetch_terms *terms,
			      const struct lakeml_candidate *candidate, s64 chance)
{
	u64 doubling_pages, sixteenths, price;

	update_overdraft(prefetcher, terms->allowance);
	doubling_pages = lakeml_clamp(prefetcher->charged_needed >> 9, MIN_DOUBLING_PAGES, MAX_DOUBLING_PAGES);
	sixteenths = prefetcher->overdraft / (1000 * doubling_pages / 16);
	chance = lakeml_clamp(chance, 0, MAX_CHANCE);
	if (!chance || sixteenths >= 16 * MAX_DOUBLINGS)
		return false;
	price = ((u64)lakeml_min(terms->price, 1000000) * (16 + sixteenths % 16) << sixteenths / 16) / 16;
	return 1000 * (u64)chance * candidate->reads >= price * (1000 - chance) * count_bits(candidate->absent);
}

void lakeml_watch_start(struct lakeml_watch *watch, const struct lakeml_candidate *candidate)
{
	*watch = (struct lakeml_watch){ candidate->file, candidate->page, LAKEML_HORIZON_READS,
					count_bits(candidate->absent), candidate->absent };
}

s64 lakeml_watch_read(struct lakeml_watch *watch, const struct lakeml_read *read)
{
	s64 first = (s64)read->page - watch->page, end = first + read->pages;

	if (read->file == watch->file && end > 0 && first < LAKEML_CANDIDATE_PAGES)
		watch->unread &= ~(low_bits(lakeml_min(end, 64)) & ~low_bits(lakeml_clamp(first, 0, 64)));
	if (watch->unread && --watch->reads_left)
		return -1;
	return 1000 - 1000 * count_bits(watch->unread) / lakeml_max(watch->absent, 1);
}

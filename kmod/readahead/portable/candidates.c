// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Proposes what may be read next, and computes each candidate's features. */
#include "tables.h"

/* A source proposes this many successors, and the best source one more for each supporting read, up to a limit. */
#define LEAST_DEPTH	2
#define BEST_DEPTH	6
/* Beyond those, two successors are proposed at a depth that grows with the streak, up to this one. */
#define MAX_DEPTH	32
/* The entries of the log that are searched for successors. */
#define MAX_SEARCHED	64
#define MAX_LOG		96
#define MAX_VOTES	4

const char *const lakeml_prefetch_names[LAKEML_PREFETCH_FEATURES] = {
	"is_successor", "is_sequential", "is_strided", "depth_log", "pages_log", "absent_log", "distance_log", "votes",
	"source", "support", "repeats", "followed_before", "read_since", "uses_log", "age_log", "seen",
	"stalls", "read_pages_log", "read_uses_log", "run_log", "streak_log", "density_log",
	"foreseen_lately", "foreseen_usually", "sequential_lately",
};

const u8 lakeml_prefetch_highest[LAKEML_PREFETCH_FEATURES] = {
	1, 1, 1, 24, 24, 24, MAX_LOG, MAX_VOTES,
	LAKEML_SOURCE_CURSOR, RECENT_READS, 15, 1, 1, 32, MAX_LOG, 8,
	1, 32, 32, 32, 32, 24,
	32, 32, 32,
};

struct proposer {
	const struct lakeml_prefetcher *prefetcher;
	lakeml_absent_fn *absent;
	void *context;
	struct lakeml_proposal *proposal;
	s64 shared[LAKEML_PREFETCH_FEATURES];
};

/* Four times the binary logarithm of one more than an amount, linear between the powers of two. */
static __always_inline s64 log_of(u64 amount)
{
	u32 bits = 63 - __builtin_clzll(++amount);

	return lakeml_min(4 * bits + (amount << 2 >> bits & 3), MAX_LOG);
}

/* Add a candidate, and return its features. Return NULL if it is there already, is cached, or finds no room. */
static s64 *add(struct proposer *proposer, enum lakeml_prefetch_feature kind, u32 file, s64 page, u32 pages,
		u32 depth, u32 reads)
{
	const struct lakeml_read *read = &proposer->prefetcher->read;
	struct lakeml_proposal *proposal = proposer->proposal;
	s64 distance = page - ((s64)read->page + read->pages), *features;
	u64 absent;
	u32 i;

	if (page < 0 || page >= LAKEML_PREFETCH_PAGE_LIMIT)
		return NULL;
	for (i = 0; i < proposal->count; i++)
		if (proposal->candidate[i].page == page && proposal->candidate[i].file == file) {
			proposal->features[i][LAKEML_P_VOTES] += proposal->features[i][LAKEML_P_VOTES] < MAX_VOTES;
			proposal->features[i][kind] |= kind != LAKEML_P_IS_SUCCESSOR;
			return NULL;
		}
	if (i == LAKEML_MAX_CANDIDATES)
		return NULL;
	pages = lakeml_min(pages, LAKEML_CANDIDATE_PAGES);
	absent = proposer->absent(proposer->context, file, page, pages);
	/* The reader is fetching its own pages. */
	if (file == read->file && distance < 0 && page + pages > read->page)
		absent &= ~low_bits(lakeml_min(-distance, 64)) | low_bits(lakeml_clamp(read->page - page, 0, 64));
	if (!absent)
		return NULL;
	proposal->candidate[proposal->count] = (struct lakeml_candidate){ file, page, pages, reads, absent };
	features = memcpy(proposal->features[proposal->count++], proposer->shared, sizeof(proposer->shared));
	features[kind] = 1;
	features[LAKEML_P_DEPTH_LOG] = log_of(depth);
	features[LAKEML_P_PAGES_LOG] = log_of(pages);
	features[LAKEML_P_ABSENT_LOG] = log_of(count_bits(absent));
	features[LAKEML_P_DISTANCE_LOG] = file == read->file ? log_of(distance < 0 ? -distance : distance) : MAX_LOG;
	return features;
}

static void add_successor(struct proposer *proposer, const struct source *source, u32 position, u32 depth)
{
	const struct lakeml_prefetcher *prefetcher = proposer->prefetcher;
	const struct logged_read *entry = logged_at(prefetcher, position);
	s64 *features = add(proposer, LAKEML_P_IS_SUCCESSOR, entry->file, entry->page, entry->pages, depth, 1);

	if (!features)
		return;
	features[LAKEML_P_SOURCE] = source->kind;
	features[LAKEML_P_SUPPORT] = source->support;
	features[LAKEML_P_REPEATS] = entry->repeats;
	features[LAKEML_P_FOLLOWED_BEFORE] = is_near(entry->previous, logged_at(prefetcher, source->position)->previous);
	features[LAKEML_P_READ_SINCE] = entry->is_read_since;
	features[LAKEML_P_USES_LOG] = log_of(entry->uses);
	features[LAKEML_P_AGE_LOG] = log_of(prefetcher->now - position);
}

/* Add the reads that the source's thread made after it, and the first in the same file if that is not among them. */
static void add_successors(struct proposer *proposer, const struct source *source, bool is_best)
{
	const struct lakeml_prefetcher *prefetcher = proposer->prefetcher;
	const struct logged_read *origin = logged_at(prefetcher, source->position), *entry;
	u32 near = lakeml_min(LEAST_DEPTH + is_best * source->support, BEST_DEPTH), far = near, depth = 0, step;
	u32 steps = lakeml_min(prefetcher->now - source->position - 1, MAX_SEARCHED);
	bool lacks_same_file = is_best;

	if (is_best)
		far += lakeml_min(prefetcher->thread->streak, MAX_DEPTH - BEST_DEPTH);
	for (step = 1; step <= steps && (depth < far || lacks_same_file); step++) {
		entry = logged_at(prefetcher, source->position + step);
		if (!entry || entry->thread != origin->thread)
			continue;
		depth++;
		if (depth <= near || far - depth < 2 || (lacks_same_file && entry->file == origin->file))
			add_successor(proposer, source, source->position + step, depth);
		lacks_same_file &= entry->file != origin->file;
	}
}

static s64 *add_extent(struct proposer *proposer, enum lakeml_prefetch_feature kind, s64 page, u32 pages, u32 depth,
		       u32 reads)
{
	const struct lakeml_prefetcher *prefetcher = proposer->prefetcher;
	s64 *features = add(proposer, kind, prefetcher->read.file, page, pages, depth, reads);
	const struct chunk *chunk, *next;
	u64 absent, seen;

	if (!features)
		return NULL;
	absent = proposer->proposal->candidate[proposer->proposal->count - 1].absent;
	chunk = find_chunk(prefetcher, prefetcher->read.file, page);
	next = page % CHUNK_PAGES + pages > CHUNK_PAGES ? find_chunk(prefetcher, prefetcher->read.file, page + CHUNK_PAGES) :
							  NULL;
	seen = chunk ? chunk->seen >> page % CHUNK_PAGES : 0;
	seen |= next ? next->seen << 1 << (CHUNK_PAGES - 1 - page % CHUNK_PAGES) : 0;
	features[LAKEML_P_SEEN] = 8 * count_bits(seen & absent) / count_bits(absent);
	features[LAKEML_P_AGE_LOG] = chunk && chunk->left ? log_of(prefetcher->now - chunk->left) : MAX_LOG;
	return features;
}

/* Add the next two reads of the same size, and then extents that double, as far as the run warrants. */
static void add_sequential(struct proposer *proposer)
{
	const struct lakeml_prefetcher *prefetcher = proposer->prefetcher;
	u32 size = lakeml_min(prefetcher->read.pages, LAKEML_CANDIDATE_PAGES), depth = 0, reads = 1;
	s64 end = (s64)prefetcher->read.page + prefetcher->read.pages;

	if (prefetcher->at_end.run_pages >= SCAN_PAGES)
		return;
	while (depth < 2 * prefetcher->at_end.run_reads && depth < 16 && reads * size <= LAKEML_CANDIDATE_PAGES) {
		add_extent(proposer, LAKEML_P_IS_SEQUENTIAL, end + depth * size, reads * size, depth + 1, reads);
		depth += reads;
		reads = depth;
	}
}

/* Add the next reads at the same stride. A short stride, which may be backward, need not have repeated yet. */
static void add_strided(struct proposer *proposer)
{
	const struct lakeml_read *read = &proposer->prefetcher->read;
	const struct thread *thread = proposer->prefetcher->thread;
	u32 depths = lakeml_min(thread->strides + 2, 6), depth;
	s64 *features;

	if (!thread->stride || (thread->stride > 0 && (u32)thread->stride <= read->pages) ||
	    (!thread->strides && (thread->stride < -32 || thread->stride > 32)))
		return;
	for (depth = 1; depth <= depths; depth++) {
		features = add_extent(proposer, LAKEML_P_IS_STRIDED, read->page + (s64)depth * thread->stride,
				      read->pages, depth, 1);
		if (features)
			features[LAKEML_P_RUN_LOG] = log_of(lakeml_min(thread->strides, 254));
	}
}

void lakeml_prefetch_propose(struct lakeml_prefetcher *prefetcher, lakeml_absent_fn *absent, void *context,
			     struct lakeml_proposal *proposal)
{
	const struct lakeml_read *read = &prefetcher->read;
	struct proposer proposer = { prefetcher, absent, context, proposal, {
		[LAKEML_P_VOTES] = 1,
		[LAKEML_P_STALLS] = read->absent || read->arriving,
		[LAKEML_P_READ_PAGES_LOG] = log_of(lakeml_min(read->pages, 255)),
		[LAKEML_P_READ_USES_LOG] = log_of(prefetcher->log[prefetcher->log_head].uses),
		[LAKEML_P_RUN_LOG] = log_of(prefetcher->at_end.run_reads - 1),
		[LAKEML_P_STREAK_LOG] = log_of(lakeml_min(prefetcher->thread->streak, 255)),
		[LAKEML_P_DENSITY_LOG] = log_of(count_bits(prefetcher->at_end.seen)),
		[LAKEML_P_FORESEEN_LATELY] = prefetcher->foreseen_lately >> 11,
		[LAKEML_P_FORESEEN_USUALLY] = prefetcher->foreseen_usually >> 11,
		[LAKEML_P_SEQUENTIAL_LATELY] = prefetcher->sequential_lately >> 11,
	} };
	u32 i;

	proposal->count = 0;
	if (prefetcher->source_count)
		add_successors(&proposer, &prefetcher->sources[0], true);
	add_sequential(&proposer);
	add_strided(&proposer);
	for (i = 1; i < prefetcher->source_count; i++)
		add_successors(&proposer, &prefetcher->sources[i], false);
}

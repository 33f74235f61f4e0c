/* This stands in for the module's probes and its worker. The portable prefetcher numbers files from 1. */
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "../../portable/fixed.h"
#include "prefetch.h"
#include "window.h"
#include "cache.h"
#include "mithril.h"
#include "prefetching.h"

#define WATCHES		4096
#define ORACLE_ROWS	256
#define SAMPLE_WIDTH	(LAKEML_PREFETCH_FEATURES + 2)
/* Mithril gives no chances. With even odds, the allowance makes it give up its largest extents first. */
#define MITHRIL_CHANCE	500

typedef bool infer_fn(const void *engine, const s64 *rows, size_t count, s64 *answers, void *scratch);

struct lakeml_prefetching_state {
	void *memory;
	struct lakeml_prefetcher *prefetcher;
	struct lakeml_mithril *mithril;
	struct lakeml_proposal proposal;
	s64 chance[LAKEML_MAX_CANDIDATES];
	struct lakeml_watch watch[WATCHES];
	int32_t *label[WATCHES];
	size_t watches;
	/* How far the oracle has prefetched beyond the row at hand. */
	size_t rows_ahead, pages_ahead;
};

const int lakeml_horizon_reads = LAKEML_HORIZON_READS, lakeml_oracle_rows = ORACLE_ROWS;

const char *lakeml_prefetch_name(size_t index)
{
	return index < LAKEML_PREFETCH_FEATURES ? lakeml_prefetch_names[index] : NULL;
}

int lakeml_prefetch_high(size_t index)
{
	return lakeml_prefetch_highest[index];
}

int lakeml_prefetching_init(struct lakeml_prefetching *replay)
{
	struct lakeml_prefetching_state *state = replay->state = calloc(1, sizeof(*state));
	/* The other methods only count pages and detect scans, in tables that they are not charged for. */
	bool uses_tables = replay->method == LAKEML_BY_RULE || replay->method == LAKEML_BY_MODEL;
	size_t size = uses_tables ? replay->table_bytes : 1 << 20;

	if (!state || !(state->memory = calloc(size + 64, 1)))
		return -1;
	state->prefetcher = lakeml_prefetch_create(PTR_ALIGN(state->memory, 64), size);
	if (replay->method == LAKEML_BY_MITHRIL)
		return (state->mithril = lakeml_mithril_create(replay->mithril, replay->table_bytes)) ? 0 : -1;
	return 0;
}

void lakeml_prefetching_free(struct lakeml_prefetching *replay)
{
	if (replay->state && replay->state->mithril)
		lakeml_mithril_free(replay->state->mithril);
	if (replay->state)
		free(replay->state->memory);
	free(replay->state);
}

static u64 absent_pages(void *cache, u32 file, u32 page, u32 pages)
{
	return lakeml_cache_absent(cache, file - 1, page, pages);
}

/* Like the hook, this runs the model on one row at a time. */
static s64 model_chance(const struct lakeml_prefetching *replay, const s64 *features)
{
	s64 row[LAKEML_PREFETCH_FEATURES], answer[2];

	for (size_t input = 0; input < replay->inputs; input++)
		row[input] = features[replay->feature[input]] * replay->factor[input];
	((infer_fn *)replay->infer)((void *)replay->engine, row, 1, answer, replay->scratch);
	return lakeml_label_thousandths(replay->output, answer[0]);
}

/* Mithril's extents join those of the rule, and a pair of its own needs no other evidence. */
static void add_mithril(struct lakeml_prefetching *replay, const struct lakeml_read *read)
{
	struct lakeml_prefetching_state *state = replay->state;
	struct lakeml_extent extents[4], asked = { read->file, read->page, read->pages };
	u32 count = lakeml_mithril_read(state->mithril, &asked, read->absent, extents);

	for (u32 i = 0; i < count && state->proposal.count < LAKEML_MAX_CANDIDATES; i++) {
		struct lakeml_candidate found = { extents[i].file, extents[i].page,
						  lakeml_min(extents[i].pages, LAKEML_CANDIDATE_PAGES), 1 };

		found.absent = absent_pages(replay->cache, found.file, found.page, found.pages);
		state->chance[state->proposal.count] = MITHRIL_CHANCE;
		state->proposal.candidate[state->proposal.count++] = found;
	}
}

static void score(struct lakeml_prefetching *replay, const struct lakeml_read *read)
{
	struct lakeml_prefetching_state *state = replay->state;

	lakeml_prefetch_propose(state->prefetcher, absent_pages, replay->cache, &state->proposal);
	replay->candidates += state->proposal.count;
	for (u32 i = 0; i < state->proposal.count; i++)
		state->chance[i] = replay->infer ? model_chance(replay, state->proposal.features[i]) :
						   lakeml_rule_chance(replay->rule, state->proposal.features[i]);
	if (state->mithril)
		add_mithril(replay, read);
}

static void fetch_worthwhile(struct lakeml_prefetching *replay)
{
	struct lakeml_prefetching_state *state = replay->state;
	struct lakeml_prefetch_terms terms = { replay->price, replay->allowance };
	double delay_ns = replay->wake_ns + state->proposal.count * replay->inference_ns;

	for (u32 i = 0; i < state->proposal.count; i++) {
		struct lakeml_candidate candidate = state->proposal.candidate[i];

		if (!lakeml_prefetch_is_worth(state->prefetcher, &terms, &candidate, state->chance[i]))
			continue;
		/* An earlier candidate may overlap it. */
		candidate.absent &= absent_pages(replay->cache, candidate.file, candidate.page, candidate.pages);
		if (!candidate.absent)
			continue;
		lakeml_prefetch_issued(state->prefetcher, &candidate);
		for (u64 rest = candidate.absent; rest; rest &= rest - 1)
			lakeml_cache_prefetch(replay->cache, candidate.file - 1, candidate.page + __builtin_ctzll(rest), 1,
					      delay_ns, false);
		replay->digest = (replay->digest ^ ((u64)candidate.file << 32 | candidate.page)) * 0x100000001b3 +
				 candidate.absent + replay->reads;
	}
}

static void label_samples(struct lakeml_prefetching_state *state, const struct lakeml_read *read)
{
	for (size_t i = state->watches; i--;) {
		s64 label = lakeml_watch_read(&state->watch[i], read);

		if (label < 0)
			continue;
		*state->label[i] = label;
		state->watch[i] = state->watch[--state->watches];
		state->label[i] = state->label[state->watches];
	}
}

static void take_samples(struct lakeml_prefetching *replay)
{
	struct lakeml_prefetching_state *state = replay->state;

	for (u32 i = 0; i < state->proposal.count && replay->sample_count < replay->sample_room; i++) {
		int32_t *sample = &replay->samples[replay->sample_count * SAMPLE_WIDTH];

		replay->random = replay->random * 6364136223846793005 + 1442695040888963407;
		if ((replay->random >> 11) * 0x1p-53 >= replay->sample_share || state->watches == WATCHES)
			continue;
		for (u32 feature = 0; feature < LAKEML_PREFETCH_FEATURES; feature++)
			*sample++ = state->proposal.features[i][feature];
		*sample++ = replay->reads;
		*sample = -1;
		state->label[state->watches] = sample;
		lakeml_watch_start(&state->watch[state->watches], &state->proposal.candidate[i]);
		state->watch[state->watches++].reads_left = replay->horizon_reads;
		replay->sample_count++;
	}
}

/* Fetch exactly what the next rows ask for, as far ahead as a quarter of the cache holds. */
static void foresee(struct lakeml_prefetching *replay, const struct lakeml_record *row, size_t later)
{
	struct lakeml_prefetching_state *state = replay->state;

	if (state->rows_ahead) {
		state->rows_ahead--;
		state->pages_ahead -= row->pages;
	}
	while (state->rows_ahead < lakeml_min(later, ORACLE_ROWS) && state->pages_ahead < replay->cache->capacity / 4) {
		const struct lakeml_record *next = &row[++state->rows_ahead];

		state->pages_ahead += next->pages;
		if (next->kind != LAKEML_PAGE_DIRTY)
			lakeml_cache_prefetch(replay->cache, next->file, next->page, next->pages, replay->wake_ns, true);
	}
}

static u64 clock_ns(const struct lakeml_prefetching *replay)
{
	struct timespec now = {};

	if (replay->is_timed)
		clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void prefetch_after(struct lakeml_prefetching *replay, const struct lakeml_read *read)
{
	u64 began_ns = clock_ns(replay);
	bool decides = lakeml_prefetch_observe(replay->state->prefetcher, read) && replay->method != LAKEML_BY_NONE;

	if (decides)
		score(replay, read);
	replay->deciding_ns += clock_ns(replay) - began_ns;
	if (decides) {
		label_samples(replay->state, read);
		take_samples(replay);
		fetch_worthwhile(replay);
	}
}

void lakeml_prefetching_run(struct lakeml_prefetching *replay, const struct lakeml_record *rows, size_t count,
			    size_t visible)
{
	const struct lakeml_prefetch_counts *counts = lakeml_prefetch_counts(replay->state->prefetcher);
	bool has_prefetcher = replay->method != LAKEML_BY_LINUX && replay->method != LAKEML_BY_ORACLE;

	for (const struct lakeml_record *row = rows; row < rows + count; row++) {
		struct lakeml_read read = { row->file + 1, row->thread, row->page, row->pages };
		bool holds_back = replay->method == LAKEML_BY_NONE || replay->method == LAKEML_BY_ORACLE ||
				  (has_prefetcher && !lakeml_prefetch_is_scan(replay->state->prefetcher, read.file, read.page));

		replay->cache->now_ns += row->think_ns;
		lakeml_cache_begin(replay->cache, row->kind, row->file, row->page, row->pages, holds_back, &read.absent,
				   &read.arriving);
		if (replay->method == LAKEML_BY_ORACLE)
			foresee(replay, row, rows + visible - row - 1);
		if (row->kind == LAKEML_PAGE_DIRTY)
			continue;
		replay->reads++;
		replay->stalls += read.absent || read.arriving;
		if (has_prefetcher)
			prefetch_after(replay, &read);
		lakeml_cache_wait(replay->cache, row->file, row->page, row->pages);
	}
	replay->used = counts->used;
	replay->late = counts->late;
	replay->wasted = counts->wasted;
}

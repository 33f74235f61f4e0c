// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Lays out a prefetcher's tables, and updates them with each read. */
#include "tables.h"

/* A chunk that has not been used for this many reads has been left. */
#define VISIT_READS	64
/* A thread keeps its cursor through this many reads that go elsewhere. */
#define MAX_STRAYED	4
/* It is a source only with this much support. Each candidate costs an inference, so weak ones are left out. */
#define CURSOR_SUPPORT	3
/* The reader of a scan may be this far beyond the page that the prefetcher last saw. */
#define SCAN_LEAD_PAGES	1024
/* A file has one scan at most in each region of this size. */
#define REGION_PAGES	8192
/* Of a larger read, only the last pages are noted as seen. */
#define MAX_NOTED_PAGES	4096

static void *take(char **next, size_t size)
{
	void *taken = *next;

	*next += ALIGN(size, 64);
	return taken;
}

static void take_keys(struct keys *keys, char **next, size_t size, size_t entry_size)
{
	keys->count = size / (sizeof(*keys->sets) + LAKEML_WAYS * (sizeof(*keys->used) + entry_size));
	keys->sets = take(next, keys->count * sizeof(*keys->sets));
	keys->used = take(next, keys->count * LAKEML_WAYS * sizeof(*keys->used));
}

struct lakeml_prefetcher *lakeml_prefetch_create(void *memory, size_t size)
{
	char *next = memory, *end = next + size;
	struct lakeml_prefetcher *prefetcher = take(&next, sizeof(*prefetcher));

	prefetcher->issue_size = lakeml_min(size / 16 / sizeof(struct issue), 4 * LAKEML_HORIZON_READS);
	prefetcher->issues = take(&next, prefetcher->issue_size * sizeof(struct issue));
	size = end - next;
	take_keys(&prefetcher->starts, &next, size / 4, 0);
	take_keys(&prefetcher->chunk_keys, &next, size / 8, sizeof(struct chunk));
	prefetcher->chunks = take(&next, prefetcher->chunk_keys.count * LAKEML_WAYS * sizeof(struct chunk));
	prefetcher->log_size = (end - next) / sizeof(struct logged_read);
	prefetcher->log = (struct logged_read *)next;
	return prefetcher;
}

/* Return a key's slot, and in @last the position of its last use. That is 0 if the key had to be added. */
static __always_inline u32 claim(struct keys *keys, s64 key, u32 now, u32 *last)
{
	u32 set = lakeml_set_of(key, keys->count), way = lakeml_way_of(&keys->sets[set], key);
	u32 *used = &keys->used[set * LAKEML_WAYS];

	*last = way < LAKEML_WAYS ? used[way] : 0;
	if (way == LAKEML_WAYS) {
		u64 oldest = 0;

		for (way = 0; way < LAKEML_WAYS; way++)
			oldest = lakeml_max(oldest, (u64)(now - used[way]) << 3 | way);
		way = oldest & 7;
		keys->sets[set].key[way] = key;
	}
	used[way] = now;
	return set * LAKEML_WAYS + way;
}

/* Start to load a key's set and its ways, so that the cache misses of a read overlap. Return its first slot. */
static __always_inline u32 load_early(const struct keys *keys, s64 key)
{
	u32 set = lakeml_set_of(key, keys->count);

	__builtin_prefetch(&keys->sets[set]);
	__builtin_prefetch(&keys->used[set * LAKEML_WAYS]);
	return set * LAKEML_WAYS;
}

struct chunk *lakeml_claim_chunk(struct lakeml_prefetcher *prefetcher, u32 file, u32 page)
{
	u32 last, slot = claim(&prefetcher->chunk_keys, key_of(file, page / CHUNK_PAGES), prefetcher->now, &last);
	struct chunk *chunk = &prefetcher->chunks[slot];

	if (!last) {
		prefetcher->counts.wasted += count_bits(chunk->pending);
		*chunk = (struct chunk){};
	} else if (prefetcher->now - last > VISIT_READS) {
		chunk->left = last;
		chunk->run_reads = chunk->run_pages = 0;
	}
	return chunk;
}

static void average(u32 *mean, bool sample, u32 shift)
{
	*mean += (sample ? 65536 >> shift : 0) - (*mean >> shift);
}

static u32 scan_slot(u32 file, u32 page)
{
	return lakeml_set_of(key_of(file, page / REGION_PAGES), SCANS);
}

bool lakeml_prefetch_is_scan(const struct lakeml_prefetcher *prefetcher, u32 file, u32 page)
{
	u32 i;

	for (i = 0; i < 2; i++) {
		u64 scan = __atomic_load_n(&prefetcher->scans[scan_slot(file, page - i * REGION_PAGES)],
					   __ATOMIC_RELAXED);

		if (scan >> 32 == file && page + 1 - (u32)scan <= SCAN_LEAD_PAGES)
			return true;
	}
	return false;
}

/* Mark the read's pages as seen, extend its sequential run, and return how many of its pages were pending. */
static u32 note_pages(struct lakeml_prefetcher *prefetcher, const struct lakeml_read *read)
{
	u32 end = read->page + read->pages, page = read->page, run_reads = 0, run_pages = 0, pending = 0;
	struct chunk *chunk = lakeml_claim_chunk(prefetcher, read->file, page);
	u32 before = chunk->next_page - page % CHUNK_PAGES;

	/* A read that is not aligned to pages begins on the last page of the one before it. */
	if (chunk->run_reads && before <= 1) {
		run_reads = chunk->run_reads;
		run_pages = chunk->run_pages - before;
	} else if (prefetcher->thread->file == read->file && prefetcher->thread->end - page <= 1) {
		/* The last read ended at the edge of a chunk. */
		const struct chunk *last = find_chunk(prefetcher, read->file, prefetcher->thread->end - 1);

		run_reads = last ? last->run_reads : 0;
		run_pages = last ? last->run_pages : 0;
	}
	for (;;) {
		u32 count = lakeml_min(end - page, CHUNK_PAGES - page % CHUNK_PAGES);
		u64 pages = low_bits(count) << page % CHUNK_PAGES;

		pending += count_bits(chunk->pending & pages);
		chunk->pending &= ~pages;
		chunk->seen |= pages;
		page += count;
		if (page == end)
			break;
		page = lakeml_max(page, end - lakeml_min(end, MAX_NOTED_PAGES));
		chunk = lakeml_claim_chunk(prefetcher, read->file, page);
	}
	chunk->next_page = (end - 1) % CHUNK_PAGES + 1;
	chunk->run_reads = lakeml_min(run_reads + 1, 255);
	chunk->run_pages = lakeml_min((u64)run_pages + read->pages, S16_MAX);
	prefetcher->at_end = *chunk;
	average(&prefetcher->sequential_lately, run_reads, 4);
	if (chunk->run_pages >= SCAN_PAGES)
		__atomic_store_n(&prefetcher->scans[scan_slot(read->file, end)], key_of(read->file, end),
				 __ATOMIC_RELAXED);
	return pending;
}

static void note_stride(struct thread *thread, const struct lakeml_read *read)
{
	s32 stride = thread->file == read->file ? read->page - thread->page : 0;

	thread->strides = stride && stride == thread->stride ? thread->strides + 1 : 0;
	thread->stride = stride;
	thread->file = read->file;
	thread->page = read->page;
	thread->end = read->page + read->pages;
}

static void add_source(struct lakeml_prefetcher *prefetcher, u32 position, enum lakeml_source kind)
{
	const struct thread *thread = prefetcher->thread;
	struct source *sources = prefetcher->sources;
	u32 support = 0, i;

	/* What followed a very recent read is in the cache. */
	if (prefetcher->now - position <= NEAR || !logged_at(prefetcher, position))
		return;
	for (i = 0; i < prefetcher->source_count; i++)
		if (is_near(sources[i].position, position))
			return;
	/* Its successors are read next. */
	__builtin_prefetch(logged_at(prefetcher, position));
	__builtin_prefetch(logged_at(prefetcher, position + 4));
	for (i = 0; i < RECENT_READS; i++)
		support += is_near(thread->recent[i][0], position) | is_near(thread->recent[i][1], position);
	if (kind != LAKEML_SOURCE_LAST && support < (kind == LAKEML_SOURCE_CURSOR ? CURSOR_SUPPORT : 1))
		return;
	for (i = prefetcher->source_count++; i && sources[i - 1].support < support; i--)
		sources[i] = sources[i - 1];
	sources[i] = (struct source){ position, support, kind };
}

/* Log the read, and find the places in the log whose successors may come next. */
static void log_read(struct lakeml_prefetcher *prefetcher, const struct lakeml_read *read)
{
	struct thread *thread = prefetcher->thread;
	struct logged_read entry = { read->file, read->page, 0, lakeml_min(read->pages, LAKEML_CANDIDATE_PAGES),
				     lakeml_set_of(read->thread, 256) };
	struct logged_read *last;
	u32 earlier = 0;
	bool is_foreseen;

	claim(&prefetcher->starts, key_of(read->file, read->page), prefetcher->now, &entry.previous);
	last = logged_at(prefetcher, entry.previous);
	if (last) {
		earlier = last->previous;
		last->is_read_since = true;
	}
	prefetcher->source_count = 0;
	add_source(prefetcher, entry.previous, LAKEML_SOURCE_LAST);
	add_source(prefetcher, earlier, LAKEML_SOURCE_EARLIER);
	is_foreseen = prefetcher->source_count && prefetcher->sources[0].support;
	if (thread->strayed < MAX_STRAYED)
		add_source(prefetcher, thread->cursor, LAKEML_SOURCE_CURSOR);
	if (prefetcher->source_count && prefetcher->sources[0].kind != LAKEML_SOURCE_CURSOR) {
		thread->cursor = prefetcher->sources[0].position;
		thread->strayed = 0;
	} else {
		thread->strayed += thread->strayed < MAX_STRAYED;
	}
	thread->streak = is_foreseen ? thread->streak + 1 : 0;
	thread->recent[thread->reads % RECENT_READS][0] = entry.previous;
	thread->recent[thread->reads++ % RECENT_READS][1] = earlier;
	average(&prefetcher->foreseen_lately, is_foreseen, 4);
	average(&prefetcher->foreseen_usually, is_foreseen, 8);

	entry.uses = last ? lakeml_min(last->uses + 1, 255) : !!entry.previous;
	entry.repeats = last && is_foreseen ? lakeml_min(last->repeats + 1, 15) : 0;
	prefetcher->log[prefetcher->log_head] = entry;
}

bool lakeml_prefetch_observe(struct lakeml_prefetcher *prefetcher, const struct lakeml_read *read)
{
	struct thread *thread = &prefetcher->threads[lakeml_set_of(read->thread, THREADS)];
	const struct chunk *chunks;
	u32 way;

	if (thread->id != read->thread)
		*thread = (struct thread){ .id = read->thread };
	if (!read->pages || (thread->file == read->file && read->pages == 1 && read->page + 1 == thread->end)) {
		prefetcher->counts.missed += read->absent;
		return false;
	}
	load_early(&prefetcher->starts, key_of(read->file, read->page));
	chunks = &prefetcher->chunks[load_early(&prefetcher->chunk_keys, key_of(read->file, read->page / CHUNK_PAGES))];
	for (way = 0; way < LAKEML_WAYS; way += 2)
		__builtin_prefetch(&chunks[way]);
	/* Position 0 stands for none. */
	do {
		prefetcher->log_head = prefetcher->log_head + 1 < prefetcher->log_size ? prefetcher->log_head + 1 : 0;
	} while (!++prefetcher->now);
	prefetcher->read = *read;
	prefetcher->read.pages = lakeml_min(read->pages, U32_MAX - read->page);
	prefetcher->thread = thread;
	read = &prefetcher->read;
	log_read(prefetcher, read);
	lakeml_ledger_read(prefetcher, read, note_pages(prefetcher, read));
	note_stride(thread, read);
	return true;
}

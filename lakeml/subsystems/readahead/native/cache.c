/* The rules are those of Linux 6.12, or in one point of 7.3, for a file system without large folios. */
#include <stdint.h>
#include <stdlib.h>

#include "outcomes.h"
#include "cache.h"
#include "tracking.h"

#define FAULT_AROUND	16
#define REQUEST_PAGES	256
/* Once misses lead hits by this many, a fault reads one page. The count stops at ten times that. */
#define MANY_MISSES	100
#define QUEUE_DEPTH	1024

enum { CACHED = 1, MAPPED = 2, USED = 4, MARKED = 8, READ = 16, ARRIVING = 32 };

/* A request that the device has not finished. */
struct request {
	u8 *page;
	s64 pages;
	double submitted_ns, done_ns;
};

struct file {
	u8 *page;
	s64 size, most;
	/* The last readahead. The first of its last `lead` pages is marked, and sets off the next. */
	s64 start, length, lead;
	s64 last_read, misses;
	bool is_held_back;
	/* Its own window, and its device's, unless the cache is asynchronous. */
	struct lakeml_window *windows[2];
	struct lakeml_outcomes outcomes;
	int idle_windows;
};

struct lakeml_cache_state {
	struct file *files;
	struct lakeml_window *windows;
	u8 *pages, **ring;
	size_t hand;
	/* An asynchronous device's requests, which finish in order. */
	struct request queue[QUEUE_DEPTH];
	size_t submitted, finished;
	double delay_ns;	/* until the requests that are being made reach the device */
};

int lakeml_cache_init(struct lakeml_cache *cache)
{
	struct lakeml_cache_state *state = cache->state = calloc(1, sizeof(*state));
	size_t total = 0;

	if (!state)
		return -1;
	for (size_t i = 0; i < cache->files; i++)
		total += cache->size[i];
	cache->capacity = lakeml_min(cache->capacity, total + 1);
	state->files = calloc(cache->files, sizeof(*state->files));
	state->windows = calloc(cache->files + cache->devices, sizeof(*state->windows));
	state->pages = calloc(total + sizeof(u64), 1);
	state->ring = calloc(cache->capacity, sizeof(*state->ring));
	if (!state->files || !state->windows || !state->pages || !state->ring)
		return -1;
	total = 0;
	for (size_t i = 0; i < cache->files; total += cache->size[i++]) {
		state->files[i] = (struct file){ .page = state->pages + total, .size = cache->size[i], .last_read = -1 };
		if (!cache->is_asynchronous) {
			state->files[i].windows[0] = &state->windows[i];
			state->files[i].windows[1] = &state->windows[cache->files + cache->device[i]];
		}
	}
	return 0;
}

void lakeml_cache_free(struct lakeml_cache *cache)
{
	if (cache->state) {
		free(cache->state->files);
		free(cache->state->windows);
		free(cache->state->pages);
		free(cache->state->ring);
	}
	free(cache->state);
}

static void track(struct file *file, enum lakeml_page_event event, s64 index, s64 pages)
{
	if (!file->windows[0])
		return;
	lakeml_window_add(file->windows[0], event, index, pages, file->most);
	lakeml_window_add(file->windows[1], event, index, pages, file->most);
	lakeml_outcomes_add(&file->outcomes, file->windows[0], event, index, pages, file->size);
}

/* One event stands for a run of single pages, so it must not pass for a large folio. */
static void track_added(struct file *file, s64 index, s64 pages)
{
	if (!pages || !file->windows[0])
		return;
	track(file, LAKEML_PAGE_ADD, index, pages);
	file->windows[0]->folio_pages = file->windows[1]->folio_pages = 1;
}

/* The oldest page makes room, but one that has been used since its last turn gets another. */
static void insert(struct lakeml_cache *cache, struct file *file, s64 index, u8 flags)
{
	struct lakeml_cache_state *state = cache->state;
	u8 **place;

	for (;;) {
		place = &state->ring[state->hand];
		state->hand = state->hand + 1 < cache->capacity ? state->hand + 1 : 0;
		if (!*place || !(**place & USED))
			break;
		**place &= ~USED;
	}
	if (*place)
		**place = 0;
	*place = &file->page[index];
	**place = CACHED | flags;
}

/* Finish the oldest request, and advance the clock to its end if that lies ahead. */
static void finish_request(struct lakeml_cache *cache)
{
	const struct request *request = &cache->state->queue[cache->state->finished++ % QUEUE_DEPTH];

	for (s64 i = 0; i < request->pages; i++)
		request->page[i] &= ~ARRIVING;
	if (cache->now_ns < request->done_ns)
		cache->now_ns = request->done_ns;
}

/* The latencies of requests overlap, but their transfers take turns. Adjacent requests of one moment merge. */
static void submit(struct lakeml_cache *cache, struct file *file, s64 first, s64 pages)
{
	struct lakeml_cache_state *state = cache->state;
	struct request *last = &state->queue[(state->submitted - 1) % QUEUE_DEPTH];
	double submitted_ns = cache->now_ns + state->delay_ns, done_ns = submitted_ns + cache->request_ns;
	u8 *page = &file->page[first];

	for (s64 i = 0; i < pages; i++)
		page[i] |= page[i] ? ARRIVING : 0;
	if (first && last->page + last->pages == page && last->submitted_ns == submitted_ns &&
	    state->finished < state->submitted && last->pages + pages <= REQUEST_PAGES) {
		last->pages += pages;
		last->done_ns += pages * cache->page_ns;
		cache->requests--;
		return;
	}
	done_ns = (done_ns > last->done_ns ? done_ns : last->done_ns) + pages * cache->page_ns;
	if (state->submitted - state->finished == QUEUE_DEPTH)
		finish_request(cache);
	state->queue[state->submitted++ % QUEUE_DEPTH] = (struct request){ page, pages, submitted_ns, done_ns };
}

/* Each run of missing pages is a request. */
static void fetch(struct lakeml_cache *cache, struct file *file, s64 start, s64 length, s64 lead)
{
	s64 end = lakeml_min(start + length, file->size);

	for (s64 index = start; index < end; index++) {
		s64 first = index, requests;

		for (; index < end && !file->page[index]; index++)
			insert(cache, file, index, index == start + length - lead ? MARKED : 0);
		requests = DIV_ROUND_UP(index - first, REQUEST_PAGES);
		cache->requests += requests;
		cache->pages_read += index - first;
		if (!cache->is_asynchronous)
			cache->now_ns += requests * cache->request_ns + (index - first) * cache->page_ns;
		else if (requests)
			submit(cache, file, first, index - first);
		track_added(file, first, index - first);
	}
}

static void read_ahead(struct lakeml_cache *cache, struct file *file, s64 start, s64 length, s64 lead)
{
	file->start = start;
	file->length = length;
	file->lead = lead;
	fetch(cache, file, start, length, lead);
}

/* A large read may go past the file's readahead, up to what the device takes at once. */
static s64 limit_for(const struct file *file, s64 wanted)
{
	return lakeml_max(file->most, lakeml_min(wanted, REQUEST_PAGES));
}

static s64 first_length(s64 wanted, s64 limit)
{
	s64 length = 1;

	while (length < wanted)
		length *= 2;
	return length <= limit / 32 ? 4 * length : length <= limit / 4 ? 2 * length : limit;
}

static s64 next_length(s64 length, s64 limit)
{
	return length < limit / 16 ? 4 * length : length <= limit / 2 ? 2 * length : limit;
}

/* How many pages in a row are cached, from one on. */
static s64 cached_run(const struct file *file, s64 index, int step, s64 limit)
{
	s64 count = 0;

	for (; count < limit && index >= 0 && index < file->size && file->page[index]; index += step)
		count++;
	return count;
}

static void meet_mark(struct lakeml_cache *cache, struct file *file, s64 index, s64 wanted)
{
	s64 limit = limit_for(file, wanted), start = file->start + file->length, length;

	if (!file->most || !(file->page[index] & MARKED))
		return;
	file->page[index] &= ~MARKED;
	if (index == start - file->lead) {
		length = lakeml_max(file->length, next_length(file->length, limit));
	} else {
		start = index + 1 + cached_run(file, index + 1, 1, limit);
		if (start - index > limit)
			return;
		length = next_length(start - index + wanted, limit);
	}
	read_ahead(cache, file, start, length, length);
}

static void miss_read(struct lakeml_cache *cache, struct file *file, s64 index, s64 wanted)
{
	s64 limit = limit_for(file, wanted), length;
	s64 behind = file->is_held_back ? 0 : cached_run(file, index - 1, -1, limit);

	if (file->is_held_back) {
		fetch(cache, file, index, lakeml_min(wanted, limit), 0);
	} else if (!file->most) {
		fetch(cache, file, index, 1, 0);
	} else if (!index || wanted > limit || index == file->last_read || index == file->last_read + 1) {
		length = first_length(wanted, limit);
		read_ahead(cache, file, index, length, length > wanted ? length - wanted : length / 2);
	} else if (behind > wanted) {
		length = lakeml_min((behind == index ? 2 * behind : behind) + wanted, limit);
		read_ahead(cache, file, index, length, 1);
	} else {
		fetch(cache, file, index, wanted, 0);
	}
}

/* A readahead that is larger than the cache may have pushed the page out again. */
static void use(struct lakeml_cache *cache, struct file *file, s64 index, u8 flags)
{
	if (!file->page[index])
		fetch(cache, file, index, 1, 0);
	file->page[index] |= flags;
}

static void replay_read(struct lakeml_cache *cache, struct file *file, s64 first, s64 end)
{
	track(file, LAKEML_PAGE_READ, first, end - first);
	for (s64 index = first; index < end; index++) {
		if (!file->page[index])
			miss_read(cache, file, index, end - index);
		meet_mark(cache, file, index, end - index);
		/* A page that is not mapped earns another turn only by a second read. */
		use(cache, file, index, file->page[index] & READ ? USED : READ);
	}
	/* The kernel keeps the byte after the read, which is on the next page if whole pages were read. */
	file->last_read = end;
}

static void count_hit(struct file *file)
{
	file->misses -= file->misses > 0;
}

static void map_around(struct lakeml_cache *cache, struct file *file, s64 index)
{
	s64 first = index - index % FAULT_AROUND;

	for (index = first; index < first + FAULT_AROUND && index < file->size; index++) {
		if (!file->page[index] || file->page[index] & MARKED)
			continue;
		if (cache->neighbours_are_hits)
			count_hit(file);
		file->page[index] |= file->page[index] & MAPPED ? 0 : MAPPED | USED;
	}
}

/* A touch of mapped memory. The kernel hears of it only if the page is not mapped yet. */
static void replay_touch(struct lakeml_cache *cache, struct file *file, s64 index)
{
	if (!(file->page[index] & MAPPED)) {
		track(file, LAKEML_PAGE_FAULT, index, 1);
		if (!cache->neighbours_are_hits && file->page[index])
			count_hit(file);
		map_around(cache, file, index);
	}
	if (!(file->page[index] & MAPPED)) {
		if (file->page[index]) {
			meet_mark(cache, file, index, file->most);
		} else if (file->most) {
			file->misses += file->misses < 10 * MANY_MISSES;
			if (file->misses <= MANY_MISSES)
				read_ahead(cache, file, lakeml_clamp(index - file->most / 2, 0, index),
					   file->most, file->most / 4);
		}
		use(cache, file, index, 0);
		map_around(cache, file, index);
	}
	file->page[index] |= MAPPED | USED;
}

static void replay_dirty(struct lakeml_cache *cache, struct file *file, s64 first, s64 end)
{
	for (s64 index = first; index < end; index++) {
		if (file->page[index])
			continue;
		insert(cache, file, index, 0);
		track_added(file, index, 1);
	}
	track(file, LAKEML_PAGE_DIRTY, first, end - first);
}

static void replay(struct lakeml_cache *cache, struct file *file, enum lakeml_page_event event, s64 first, s64 end)
{
	if (event == LAKEML_PAGE_READ)
		replay_read(cache, file, first, end);
	else if (event == LAKEML_PAGE_DIRTY)
		replay_dirty(cache, file, first, end);
	else
		while (first < end)
			replay_touch(cache, file, first++);
}

size_t lakeml_cache_run(struct lakeml_cache *cache, const struct lakeml_page_trace *trace,
			const int64_t *files, size_t row, double until_ns, int64_t *began_ns)
{
	for (; row < trace->count && cache->now_ns < until_ns; row++) {
		struct file *file = &cache->state->files[files[row]];

		file->most = cache->readahead[files[row]];
		began_ns[row] = cache->now_ns;
		cache->now_ns += cache->access_ns;
		replay(cache, file, trace->event[row], trace->index[row], trace->index[row] + trace->pages[row]);
	}
	return row;
}

void lakeml_cache_close(struct lakeml_cache *cache, int64_t *features)
{
	struct lakeml_window *windows = cache->state->windows;
	size_t count = cache->files + cache->devices;

	memset(features, 0, count * LAKEML_FILE_FEATURES * sizeof(*features));
	for (size_t i = 0; i < count; i++, features += LAKEML_FILE_FEATURES) {
		struct file *file = i < cache->files ? &cache->state->files[i] : NULL;

		if (file) {
			file->idle_windows = windows[i].events ? 0 : file->idle_windows + 1;
			if (file->idle_windows == LAKEML_IDLE_WINDOWS)
				file->outcomes = (struct lakeml_outcomes){};
		}
		if (!windows[i].events)
			continue;
		lakeml_window_features(&windows[i], (s64 *)features);
		if (file) {
			features[LAKEML_W_DEVICE_WRITING] = file->windows[1]->writing;
			lakeml_outcomes_features(&file->outcomes, (s64 *)features);
		}
		lakeml_window_next(&windows[i]);
	}
}

void lakeml_cache_begin(struct lakeml_cache *cache, int event, uint32_t number, int64_t first, int64_t pages,
			int holds_back, uint32_t *absent, uint32_t *arriving)
{
	struct lakeml_cache_state *state = cache->state;
	struct file *file = &state->files[number];

	while (state->finished < state->submitted && state->queue[state->finished % QUEUE_DEPTH].done_ns <= cache->now_ns)
		finish_request(cache);
	*absent = *arriving = 0;
	for (s64 index = first; index < first + pages; index++) {
		*absent += !file->page[index];
		*arriving += !!(file->page[index] & ARRIVING);
	}
	file->most = cache->readahead[number];
	file->is_held_back = holds_back;
	replay(cache, file, event, first, first + pages);
}

void lakeml_cache_wait(struct lakeml_cache *cache, uint32_t file, int64_t first, int64_t pages)
{
	for (s64 index = first; index < first + pages; index++)
		while (cache->state->files[file].page[index] & ARRIVING)
			finish_request(cache);
}

uint64_t lakeml_cache_absent(const struct lakeml_cache *cache, uint32_t number, int64_t first, uint32_t pages)
{
	const struct file *file = &cache->state->files[number];
	u64 absent = 0;

	pages = lakeml_clamp(file->size - first, 0, pages);
	/* Gather the bit CACHED of eight pages at once. */
	for (u32 i = 0; i < pages; i += 8) {
		u64 flags;

		memcpy(&flags, &file->page[first + i], sizeof(flags));
		absent |= (~flags & 0x0101010101010101) * 0x0102040810204080 >> 56 << i;
	}
	return pages < 64 ? absent & ((1ULL << pages) - 1) : absent;
}

void lakeml_cache_prefetch(struct lakeml_cache *cache, uint32_t number, int64_t first, int64_t pages,
			   double delay_ns, int keeps)
{
	struct file *file = &cache->state->files[number];

	for (s64 index = first; keeps && index < first + pages; index++)
		file->page[index] |= file->page[index] ? USED : 0;
	cache->state->delay_ns = delay_ns;
	fetch(cache, file, first, pages, 0);
	cache->state->delay_ns = 0;
}

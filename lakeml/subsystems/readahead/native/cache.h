/* A page cache with Linux's readahead, over a device with a cost for each request and page. */

struct lakeml_page_trace;
struct lakeml_cache_state;

struct lakeml_cache {
	size_t files, devices, capacity;
	/* For each file. The caller may change its readahead between runs. */
	const int64_t *size, *device, *readahead;
	double request_ns, page_ns, access_ns;
	/* Linux 6.12 counts every cached page around a fault as a hit, and 7.3 only the page itself. */
	int neighbours_are_hits;
	/*
	 * Whether the device works while the program goes on, so that pages take time to arrive. Then
	 * the cache is driven by lakeml_cache_begin(), and keeps no windows.
	 */
	int is_asynchronous;

	double now_ns;
	uint64_t requests, pages_read;
	struct lakeml_cache_state *state;
};

/* Returns -1 for lack of memory. Free it either way. */
int lakeml_cache_init(struct lakeml_cache *cache);
void lakeml_cache_free(struct lakeml_cache *cache);

/*
 * Replays reads, faults and dirtyings from a row on, until the clock has reached a time. Each must
 * lie within its file. Notes when each row began, and returns the next one.
 */
size_t lakeml_cache_run(struct lakeml_cache *cache, const struct lakeml_page_trace *trace,
			const int64_t *file, size_t row, double until_ns, int64_t *began_ns);

/* Ends a window, with a row of features for each file and then for each device. */
void lakeml_cache_close(struct lakeml_cache *cache, int64_t *features);

/*
 * Begin a read, a fault or a dirtying, and count the pages that it finds absent or still arriving. If
 * readahead is held back, a read fetches only its own pages. lakeml_cache_wait() ends the access.
 */
void lakeml_cache_begin(struct lakeml_cache *cache, int event, uint32_t file, int64_t first, int64_t pages,
			int holds_back, uint32_t *absent, uint32_t *arriving);
/* Advance the clock until these pages have arrived. */
void lakeml_cache_wait(struct lakeml_cache *cache, uint32_t file, int64_t first, int64_t pages);
/* Return a bit for each of up to 64 pages that lies within the file and is not cached. */
uint64_t lakeml_cache_absent(const struct lakeml_cache *cache, uint32_t file, int64_t first, uint32_t pages);
/* Fetch the absent ones among these pages, after a delay. If @keeps, the cached ones get another turn. */
void lakeml_cache_prefetch(struct lakeml_cache *cache, uint32_t file, int64_t first, int64_t pages,
			   double delay_ns, int keeps);

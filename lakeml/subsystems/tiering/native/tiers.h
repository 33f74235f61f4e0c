/* The loops of the two-tier simulator. A page's id is its place in each array. */

/* Gives pages their ids in the order in which they come. It starts as all zeros. */
struct lakeml_ids {
	size_t count, room;
	uint64_t *pages;
	uint32_t *slots;
};

/* Returns -1 for lack of memory. */
int lakeml_ids_assign(struct lakeml_ids *ids, const uint64_t *pages, size_t count, uint32_t *out);
void lakeml_ids_free(struct lakeml_ids *ids);

/*
 * Runs the accesses from start to end. Adds to each page's count, notes in which 64ths of the epoch
 * it was used, and where last. Lists the pages whose last was below 0, and returns how many they are.
 */
size_t lakeml_epoch_run(const uint32_t *accesses, size_t start, size_t end, int64_t *counts,
			uint64_t *slots, int64_t *last, uint32_t *fresh);

/*
 * Makes the best pages the fast ones: by score, then those that are fast, then the latest used, then
 * by id. A slow page needs a score above 0. Returns the moves. The scratch has room for every page.
 */
size_t lakeml_tier_place(_Bool *fast, size_t capacity, const double *scores, const int64_t *last,
			 size_t pages, uint32_t *scratch);

/* The module's tracker. Each of its records has this size, and starts with its page's number. */
extern const size_t lakeml_page_size;
/* NULL past the last. */
const char *lakeml_page_name(size_t index);
void lakeml_pages_init(void *records, const uint64_t *numbers, size_t count);
/* The records are in ascending order, and have these ids. Counts and features go by id. */
void lakeml_pages_track(void *records, const int64_t *ids, size_t count, const int64_t *counts,
			int64_t *features);

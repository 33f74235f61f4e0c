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

/* The module's tracker. Each of its records has this size, and starts with its page's number. */
extern const size_t lakeml_page_size;
/* NULL past the last. */
const char *lakeml_page_name(size_t index);
void lakeml_pages_init(void *records, const uint64_t *numbers, size_t count);
/* The records are in ascending order, and have these ids. Counts and features go by id. */
void lakeml_pages_track(void *records, const int64_t *ids, size_t count, const int64_t *counts,
			int64_t *features);
/* Gives, by id, the signs by which the module decides to run the model on a page. */
void lakeml_pages_signs(const void *records, const int64_t *ids, size_t count, uint32_t move_cost,
			uint8_t *signs);

/* A fast tier, with the settings of the module's placement. */
struct lakeml_tier {
	uint32_t capacity, held, move_cost, horizon, headroom, estimate_epochs;
	_Bool *fast;
	/* Only for a model that runs on demand. */
	int64_t *estimates;
	const uint8_t *signs;
};

/* Makes the fresh pages fast while there is room, and adds the used pages' hits to each tier's. */
void lakeml_tiers_serve(struct lakeml_tier *tiers, size_t count, const uint32_t *fresh, size_t fresh_count,
			const int64_t *used, const int64_t *counts, size_t used_count, int64_t *hits);

/* The pages that may move, in the order of their addresses. The other arrays go by id. */
struct lakeml_scored {
	const int64_t *ids;
	size_t count;
	const double *scores;
	const int64_t *recency, *counts;
	uint32_t arrivals;
	int64_t most_moves;
};

/* Moves pages as the module would, and gives each tier's counts. Returns -1 for lack of memory. */
int lakeml_tiers_place(struct lakeml_tier *tiers, size_t count, const struct lakeml_scored *pages,
		       int64_t *moves, int64_t *inferences);

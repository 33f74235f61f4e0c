/* Replays reads through the simulated page cache, under one of the prefetching policies. */

struct lakeml_prefetching_state;

/* A row of a trace. Its kind is an enum lakeml_page_event, and its files are numbered from 0. */
struct lakeml_record {
	uint32_t file, thread, page, pages, think_ns, kind;
};

enum lakeml_method { LAKEML_BY_LINUX, LAKEML_BY_NONE, LAKEML_BY_RULE, LAKEML_BY_MODEL, LAKEML_BY_MITHRIL, LAKEML_BY_ORACLE };

struct lakeml_prefetching {
	struct lakeml_cache *cache;
	enum lakeml_method method;
	size_t table_bytes;
	uint32_t price, allowance;
	const uint32_t *rule;
	const struct lakeml_mithril_settings *mithril;
	/* From a read's beginning until its prefetches are submitted, and what each inference adds to that. */
	double wake_ns, inference_ns;

	/* The model: lakeml_engine_infer() and its arguments, and for each input its feature and its scale. */
	uintptr_t infer, engine;
	void *scratch;
	const void *output;
	size_t inputs;
	const int64_t *feature, *factor;

	/*
	 * If there is room, that share of the candidates is sampled. A sample is the features, the number of
	 * its read, and its label, which is -1 until it is known. That takes at most @horizon_reads.
	 */
	int32_t *samples;
	size_t sample_room, sample_count;
	double sample_share;
	uint32_t horizon_reads;
	uint64_t random;

	/* Totals. The digest covers every decision so far. */
	uint64_t reads, stalls, candidates, used, late, wasted, digest;
	/* If set, the time that features and inference take is added up, at the cost of reading a clock. */
	int is_timed;
	uint64_t deciding_ns;
	struct lakeml_prefetching_state *state;
};

/* NULL past the last. */
const char *lakeml_prefetch_name(size_t index);
int lakeml_prefetch_high(size_t index);
extern const int lakeml_horizon_reads, lakeml_oracle_rows;

/* Returns -1 for lack of memory. Free it either way. */
int lakeml_prefetching_init(struct lakeml_prefetching *replay);
void lakeml_prefetching_free(struct lakeml_prefetching *replay);

/* Replay the next @count rows, which must lie within their files. The oracle looks at up to @visible rows. */
void lakeml_prefetching_run(struct lakeml_prefetching *replay, const struct lakeml_record *rows, size_t count,
			    size_t visible);

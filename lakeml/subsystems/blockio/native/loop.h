/* Three simulated drives, and a policy that routes and hedges each read. */

#define LAKEML_LOOP_DRIVES 3

/* Ways to route that the module lacks. They are numbered apart from enum lakeml_heuristic. */
enum { LAKEML_LOOP_CLAIRVOYANT = -1, LAKEML_LOOP_ORACLE = -2 };

/* A model. Input i is the tracker's feature chosen[i], times factor[i]. */
struct lakeml_loop_judge {
	uintptr_t infer;	/* lakeml_engine_infer, or 0 for no model */
	uintptr_t engine;
	size_t inputs;
	const int64_t *chosen, *factor;
	int64_t *row, *answers;
	uint8_t *scratch;
	_Bool is_regression;
	int64_t charge_ns;	/* inference time per call */
};

struct lakeml_loop {
	uint64_t seed;
	_Bool mirrors_writes;
	/* The speed of copying a hedged read's private pages, and the time to wake a kernel worker. */
	int64_t copy_mbps, wake_ns;

	/* The heuristic routes the reads whose home has no model. The caller draws random's homes. */
	int heuristic;
	struct lakeml_loop_judge judge[LAKEML_LOOP_DRIVES];
	/* The rule hedges the reads unless there is a model. */
	_Bool has_hedge_rule;
	int32_t hedge_us, hedge_us_per_mib;
	struct lakeml_loop_judge hedge_judge;
	int32_t hedge_percent;	/* the limit on either's hedges */

	/* The requests, in order of when they are due, and how long after that each was done. */
	size_t count;
	const int64_t *due, *home, *offset, *size;
	const uint8_t *is_read;
	int64_t *latency;

	/* What the drives were sent, in that order. There is room for `most` entries. */
	size_t most, sent;
	int64_t *sent_request, *sent_drive, *sent_at, *sent_latency;
	uint8_t *sent_is_hedge;
};

/* Returns 0, or -1 if there is no memory. */
int lakeml_loop_run(struct lakeml_loop *loop);

/* What portable/hedge.h defines. A delay is in nanoseconds, or negative for never. */
extern const int64_t lakeml_loop_piece_bytes, lakeml_loop_inline_copy_bytes, lakeml_loop_actions;
extern const int64_t lakeml_loop_hedge_percent;
int64_t lakeml_loop_action_delay(int64_t action);

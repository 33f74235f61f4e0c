/* Three simulated drives, and a policy that chooses among them for each read. */

#define LAKEML_LOOP_DRIVES 3

enum lakeml_loop_rule {
	LAKEML_LOOP_HOME,
	LAKEML_LOOP_HEDGE,
	LAKEML_LOOP_LEAST_PENDING,
	LAKEML_LOOP_MODELS,
	LAKEML_LOOP_ORACLE
};

/* A drive's model. Input i is the tracker's feature chosen[i], times factor[i]. */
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
	enum lakeml_loop_rule rule;
	uint64_t seed;
	int64_t hedge_after_ns[LAKEML_LOOP_DRIVES];
	struct lakeml_loop_judge judge[LAKEML_LOOP_DRIVES];

	/* The requests, in order of when they are due, and how long after that each was done. */
	size_t count;
	const int64_t *due, *home, *offset, *size;
	const uint8_t *is_read;
	int64_t *latency;

	/* What the drives were sent, in that order. A hedged read is there twice. */
	size_t sent;
	int64_t *sent_request, *sent_drive, *sent_at, *sent_latency;
};

/* Returns 0, or -1 if there is no memory. */
int lakeml_loop_run(struct lakeml_loop *loop);

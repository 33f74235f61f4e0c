// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Loads a model, and chooses among its paths. */
#include "paths.h"

/* An FPU section costs about 200 ns, which is this many cycles. */
#define SECTION_CYCLES 640
/* The same cost in multiply-adds of the scalar path, which does about 8 of them in 5 cycles. */
#define SECTION_MULTIPLY_ADDS (SECTION_CYCLES * 8 / 5)
/* A vector path does at least this many multiply-adds in a cycle, in layers as small as a compact form's. */
#define VECTOR_RATE 16
#define TRIAL_ROWS 8
#define TRIALS 5
/* A faster model runs several times in a trial, or the clock would be most of it. */
#define TRIAL_NS 2000

/*
 * Test the vector plan on synthetic rows. Sets @best to its best time, or to 0 if its answers
 * differ from the scalar plan's. No path is used on a CPU until it has passed.
 */
static int try_vector(struct lakeml_engine *engine, u64 *best)
{
	const struct lakeml_net *net = &engine->net;
	size_t cells = TRIAL_ROWS * net->inputs, answers = TRIAL_ROWS * (1 + net->outputs), i;
	s64 *rows = lakeml_alloc((cells + 2 * answers) * sizeof(s64) +
				 lakeml_engine_scratch(engine, TRIAL_ROWS));
	u64 random = 1, repeats = 1, start, r;
	s64 *expected, *found;

	if (!rows)
		return -ENOMEM;
	expected = rows + cells;
	found = expected + answers;
	for (i = 0; i < cells; i++) {
		const struct lakeml_input *in = &net->input[i % net->inputs];

		random = random * 6364136223846793005ULL + 1442695040888963407ULL;
		rows[i] = (u64)in->low + (random >> 8) % (((u64)in->high - (u64)in->low) | 1);
		if (random >> 61 == 0)
			rows[i] = random << 3;	/* anywhere, so as a rule out of range */
	}
	engine->vector_rows = TRIAL_ROWS + 1;
	lakeml_engine_layers(engine, rows, TRIAL_ROWS, expected, found + answers);
	engine->vector_rows = 1;
	*best = S64_MAX;
	for (i = 0; i < TRIALS; i++) {
		lakeml_relax();
		start = lakeml_clock_ns();
		for (r = 0; r < repeats; r++)
			lakeml_engine_layers(engine, rows, TRIAL_ROWS, found, found + answers);
		*best = lakeml_min(*best, (lakeml_clock_ns() - start) / repeats + 1);
		repeats = lakeml_clamp(TRIAL_NS / *best, 1, 32);
	}
	if (memcmp(expected, found, answers * sizeof(s64)))
		*best = 0;
	lakeml_free(rows);
	return 0;
}

static int use_path(struct lakeml_engine *engine, enum lakeml_path path, u64 *time)
{
	lakeml_plan_destroy(&engine->vector);
	if (path == LAKEML_PATH_SCALAR)
		return 0;
	return lakeml_plan_init(engine, &engine->vector, path) ? try_vector(engine, time) : -ENOMEM;
}

/* Return the fewest rows on which a vector path saves what its FPU section costs. */
static size_t rows_that_repay(const struct lakeml_engine *engine)
{
	s64 saved = engine->compact_cycles - (s64)(engine->net.cost / VECTOR_RATE);

	if (!engine->compact_size)
		return DIV_ROUND_UP(SECTION_MULTIPLY_ADDS, engine->net.cost);
	return DIV_ROUND_UP(SECTION_CYCLES, saved > 1 ? saved : 1);
}

static enum lakeml_row_way best_row_way(const struct lakeml_engine *engine)
{
	if (engine->vector.path != LAKEML_PATH_SCALAR && engine->vector_rows == 1)
		return lakeml_chain_row_suits(engine) ? LAKEML_ROW_CHAIN : LAKEML_ROW_AS_BATCH;
	return engine->compact_size ? LAKEML_ROW_COMPACT : LAKEML_ROW_AS_BATCH;
}

static int use_best_path(struct lakeml_engine *engine)
{
	enum lakeml_path path, best = LAKEML_PATH_SCALAR;
	u64 time, best_time = S64_MAX;
	int err = 0;

	for (path = LAKEML_PATH_AVX2; path <= LAKEML_PATH_VNNI; path++) {
		if (!lakeml_cpu_has(path))
			continue;
		err = use_path(engine, path, &time);
		if (err)
			return err;
		/* A wider path must win clearly, because it can lower the core's clock. */
		if (time && time + time / 8 < best_time) {
			best = path;
			best_time = time;
		}
	}
	if (engine->vector.path != best)
		err = use_path(engine, best, &time);
	engine->vector_rows = rows_that_repay(engine);
	return err;
}

int lakeml_engine_init(struct lakeml_engine *engine, const void *image, size_t size, u32 path,
		       u64 max_cost, const char **why)
{
	u64 time = 1;
	int err;

	memset(engine, 0, sizeof(*engine));
	engine->vector.path = LAKEML_PATH_SCALAR;
	*why = lakeml_net_parse(&engine->net, image, size);
	if (*why)
		return -EINVAL;
	engine->head = engine->net.image->head;
	if (engine->net.cost > max_cost) {
		*why = "the model costs too much";
		return -E2BIG;
	}
	if (path != LAKEML_PATH_BEST && (path > LAKEML_PATH_VNNI || !lakeml_cpu_has(path))) {
		*why = "this CPU does not have that path";
		return -EOPNOTSUPP;
	}
	if (engine->net.trees.forest)
		return lakeml_forest_load(engine, path, why);
	engine->has_fallback = engine->net.fallback.header &&
			       engine->net.cost + engine->net.fallback.cost <= max_cost;

	*why = "there is not enough memory for the model";
	if (!lakeml_plan_init(engine, &engine->scalar, LAKEML_PATH_SCALAR) ||
	    !lakeml_compact_pack(engine))
		return -ENOMEM;
	err = path == LAKEML_PATH_BEST ? use_best_path(engine) : use_path(engine, path, &time);
	engine->has_margin = engine->net.fallback.margin;
	engine->row_way = best_row_way(engine);
	if (err || time)
		return err;
	*why = "that path fails its self-test on this CPU";
	return -EIO;
}

void lakeml_engine_destroy(struct lakeml_engine *engine)
{
	lakeml_forest_unload(engine);
	lakeml_plan_destroy(&engine->scalar);
	lakeml_plan_destroy(&engine->vector);
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Loads a forest, chooses how to run it, and runs it on rows. On the scalar path, each tree has leaf
 * masks or else is walked. The vector path has lanes for all trees, or else applies the same masks.
 */
#include "forest_lanes.h"
#include "forest_masks.h"
#include "forest_walk.h"
#include "paths.h"

/* With fewer trees, a single row takes the plain walk, which has the least to load into a cold cache. */
#define FEW_TREES	8
/* Rows that go through each walked tree together. */
#define BLOCK_ROWS	64
/* Work is in cycles. An FPU section costs about 200 ns, and is ended after some 30 us. */
#define SECTION_WORK		600
#define MOST_WORK_IN_SECTION	90000
#define TRIAL_ROWS	8

struct range {
	u64 low;
	u64 span;
};

/* The base scores, the ranges and the walked trees follow it, so that a row touches few cache lines. */
struct lakeml_forest_plan {
	struct lakeml_masks *masks;	/* each is NULL if it is not used */
	struct lakeml_lanes *lanes;
	struct lakeml_walk walk;
	const struct range *range;
	u32 head;
	u32 vector_rows;		/* the fewest rows that repay an FPU section */
	u32 section_rows;		/* the most that go into one */
	s64 base[];
};

static enum lakeml_split_kind split_kind(const struct lakeml_trees *trees)
{
	u32 i;

	if (!trees->has_flags)
		return LAKEML_SPLIT_PLAIN;
	for (i = 0; i < trees->forest->branches; i++)
		if (trees->branch[i].input & LAKEML_BRANCH_CATEGORICAL)
			return LAKEML_SPLIT_CATEGORICAL;
	return LAKEML_SPLIT_MISSING;
}

static bool plan_scalar(struct lakeml_engine *engine, bool *has_masks)
{
	const struct lakeml_net *net = &engine->net;
	const struct lakeml_forest *forest = net->trees.forest;
	struct lakeml_forest_plan *plan;
	struct lakeml_walked_tree *walked;
	struct range *range;
	u32 output = 0, i;

	plan = lakeml_alloc(sizeof(*plan) + net->outputs * sizeof(*plan->base) +
			    net->inputs * sizeof(*range) + forest->trees * sizeof(*walked));
	engine->forest = plan;
	if (!plan || (forest->trees >= FEW_TREES && !lakeml_masks_build(&plan->masks, net, has_masks)))
		return false;
	plan->head = net->image->head;
	plan->vector_rows = U32_MAX;
	for (i = 0; i < net->outputs; i++)
		plan->base[i] = net->trees.base[i];

	range = (struct range *)(plan->base + net->outputs);
	for (i = 0; i < net->inputs; i++)
		range[i] = (struct range){ net->input[i].low, (u64)net->input[i].high - net->input[i].low };
	plan->range = range;

	walked = (struct lakeml_walked_tree *)(range + net->inputs);
	plan->walk = (struct lakeml_walk){ 0, split_kind(&net->trees), forest->width, walked };
	for (i = 0; i < forest->trees; i++) {
		if (i >= LAKEML_SMALL_TREES || !has_masks[i])
			walked[plan->walk.trees++] = (struct lakeml_walked_tree){ net->trees.root[i], output };
		output = output + forest->width < net->outputs ? output + forest->width : 0;
	}
	lakeml_relax();
	return true;
}

/* Choose the vector method that is the least work. There may be none that beats the scalar path. */
static bool plan_vector(struct lakeml_engine *engine)
{
	struct lakeml_forest_plan *plan = engine->forest;
	const struct lakeml_masks *masks = plan->masks;
	const struct lakeml_forest *forest = engine->net.trees.forest;
	/* A leaf's further values are the same work on every path, but they make an FPU section longer. */
	u32 further_values = forest->trees * (forest->width - 1);
	u32 walk = 0, scalar, vector, in_section = 0, i;

	if (further_values > MOST_WORK_IN_SECTION)
		return true;
	for (i = 0; i < plan->walk.trees; i++)
		walk += lakeml_walk_work(&engine->net.trees, plan->walk.tree[i].root);
	scalar = walk;
	vector = walk;
	if (masks) {
		scalar += masks->work;
		vector += masks->vector_work;
		in_section = masks->vector_work;
	}
	if (!lakeml_lanes_build(&plan->lanes, &engine->net, vector))
		return false;
	if (plan->lanes) {
		vector = plan->lanes->work;
		in_section = vector;
	}
	if (vector < scalar) {
		plan->vector_rows = DIV_ROUND_UP(SECTION_WORK, scalar - vector);
		plan->section_rows = DIV_ROUND_UP(MOST_WORK_IN_SECTION, in_section + further_values);
	}
	return true;
}

/* Compare the plan's answers with a plain walk's. No path is used on a CPU until it has passed. */
static int self_test(const struct lakeml_engine *engine)
{
	const struct lakeml_net *net = &engine->net;
	s64 *row = lakeml_alloc((net->inputs + 1 + 2 * net->outputs) * sizeof(s64) +
				lakeml_forest_scratch(engine, 1));
	s64 *expected, *answer;
	u64 random = 1;
	u32 trial, i;
	int err = 0;

	if (!row)
		return -ENOMEM;
	expected = row + net->inputs;
	answer = expected + net->outputs;
	for (trial = 0; trial < TRIAL_ROWS && !err; trial++) {
		for (i = 0; i < net->inputs; i++) {
			const struct range *range = &engine->forest->range[i];

			random = random * 6364136223846793005ULL + 1442695040888963407ULL;
			row[i] = range->low + (random >> 1) % (range->span | 1);
		}
		lakeml_forest_scores(net, row, expected);
		lakeml_forest_run(engine, row, 1, answer, answer + 1 + net->outputs);
		if (memcmp(expected, answer + 1, net->outputs * sizeof(s64)))
			err = -EIO;
		lakeml_relax();
	}
	lakeml_free(row);
	return err;
}

int lakeml_forest_load(struct lakeml_engine *engine, u32 path, const char **why)
{
	bool *has_masks = lakeml_alloc(LAKEML_SMALL_TREES * sizeof(bool));
	bool planned = has_masks && plan_scalar(engine, has_masks);
	struct lakeml_forest_plan *plan = engine->forest;
	u32 vector_rows;
	int err;

	lakeml_free(has_masks);
	*why = "there is not enough memory for the model";
	if (!planned)
		return -ENOMEM;
	if (path == LAKEML_PATH_SCALAR || engine->net.trees.forest->trees < FEW_TREES ||
	    !lakeml_cpu_has(LAKEML_PATH_AVX2))
		return 0;
	if (!plan_vector(engine))
		return -ENOMEM;
	if (!plan->section_rows)
		return 0;

	vector_rows = plan->vector_rows;
	plan->vector_rows = 1;
	err = self_test(engine);
	if (err == -EIO && path == LAKEML_PATH_BEST) {
		plan->vector_rows = U32_MAX;
		return 0;
	}
	if (err == -EIO)
		*why = "that path fails its self-test on this CPU";
	if (path == LAKEML_PATH_BEST)
		plan->vector_rows = vector_rows;
	/* The AVX2 code serves the wider paths too. */
	engine->vector.path = path == LAKEML_PATH_BEST ? LAKEML_PATH_AVX2 : path;
	return err;
}

void lakeml_forest_unload(struct lakeml_engine *engine)
{
	if (!engine->forest)
		return;
	lakeml_free(engine->forest->masks);
	lakeml_free(engine->forest->lanes);
	lakeml_free(engine->forest);
	engine->forest = NULL;
}

u32 lakeml_forest_methods(const struct lakeml_engine *engine)
{
	const struct lakeml_forest_plan *plan = engine->forest;

	if (!plan)
		return 0;
	return (plan->walk.trees ? LAKEML_FOREST_WALK : 0) | (plan->masks ? LAKEML_FOREST_MASKS : 0) |
	       (plan->lanes ? LAKEML_FOREST_LANES : 0);
}

size_t lakeml_forest_scratch(const struct lakeml_engine *engine, size_t count)
{
	const struct lakeml_forest_plan *plan = engine->forest;

	return LAKEML_ALIGNMENT + lakeml_max(plan->masks ? lakeml_masks_scratch(plan->masks) : 0,
					     plan->lanes ? lakeml_lanes_scratch(plan->lanes) : 0);
}

/* Add the leaves of the trees that the vector path serves. Return false if the FPU may not be used. */
static __always_inline bool add_vector(const struct lakeml_forest_plan *plan, const struct lakeml_net *net,
				       const s64 *rows, size_t count, s64 *answers, void *scratch)
{
#ifdef __x86_64__
	if (lakeml_fpu_begin()) {
		for (; count; count--, rows += net->inputs, answers += 1 + net->outputs) {
			if (plan->lanes)
				lakeml_lanes_add(plan->lanes, rows, answers + 1, scratch);
			else
				lakeml_masks_add_avx2(plan->masks, rows, answers + 1, scratch);
		}
		lakeml_fpu_end();
		return true;
	}
#endif
	return false;
}

static __always_inline u32 run_block(const struct lakeml_forest_plan *plan, const struct lakeml_net *net,
				     const s64 *rows, size_t count, s64 *answers, void *scratch, bool vector)
{
	size_t outputs = net->outputs, answer = 1 + outputs, r, j;

	for (r = 0; r < count; r++)
		for (j = 0; j < outputs; j++)
			answers[r * answer + 1 + j] = plan->base[j];
	vector = vector && add_vector(plan, net, rows, count, answers, scratch);
	for (r = 0; r < count && plan->masks && !vector; r++)
		lakeml_masks_add(plan->masks, rows + r * net->inputs, answers + r * answer + 1, scratch);
	if (plan->walk.trees && !(vector && plan->lanes)) {
		if (count == 1)
			lakeml_walk_row(&plan->walk, net, rows, answers + 1);
		else
			lakeml_walk_rows(&plan->walk, net, rows, count, answers);
	}
	for (r = 0; r < count; r++)
		answers[r * answer] = lakeml_decide(plan->head, answers + r * answer + 1, outputs);
	return vector ? LAKEML_RAN_VECTOR : 0;
}

static noinline u32 run_batch(const struct lakeml_forest_plan *plan, const struct lakeml_net *net,
			      const s64 *rows, size_t count, s64 *answers, void *scratch)
{
	bool vector = count >= plan->vector_rows;
	size_t most = vector ? plan->section_rows : BLOCK_ROWS, block;
	u32 outcome = 0;

	for (; count; count -= block, rows += block * net->inputs, answers += block * (1 + net->outputs)) {
		block = lakeml_min(count, most);
		outcome |= run_block(plan, net, rows, block, answers, scratch, vector);
	}
	return outcome;
}

static noinline u32 run_row(const struct lakeml_forest_plan *plan, const struct lakeml_net *net,
			    const s64 *row, s64 *answer, void *scratch)
{
	return run_block(plan, net, row, 1, answer, scratch, plan->vector_rows == 1);
}

u32 lakeml_forest_run(const struct lakeml_engine *engine, const s64 *rows, size_t count, s64 *answers,
		      void *scratch)
{
	const struct lakeml_net *net = &engine->net;

	scratch = PTR_ALIGN(scratch, LAKEML_ALIGNMENT);
	if (count != 1)
		return run_batch(engine->forest, net, rows, count, answers, scratch);
	if (net->trees.forest->trees >= FEW_TREES)
		return run_row(engine->forest, net, rows, answers, scratch);
	lakeml_forest_scores(net, rows, answers + 1);
	answers[0] = lakeml_decide(net->image->head, answers + 1, net->outputs);
	return 0;
}

u32 lakeml_forest_range(const struct lakeml_engine *engine, const s64 *rows, size_t count)
{
	const struct range *range = engine->forest->range;
	const struct lakeml_net *net = &engine->net;
	size_t inputs = net->inputs, i;

	for (; net->has_range && count; count--, rows += inputs)
		for (i = 0; i < inputs; i++)
			if (unlikely(rows[i] - range[i].low > range[i].span) &&
			    lakeml_is_out_of_range(net, i, rows[i]))
				return LAKEML_OUT_OF_RANGE;
	return 0;
}

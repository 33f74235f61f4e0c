// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Builds the tables that forest_lanes.h describes. */
#include "forest_lanes.h"

/* Of vectors. This bounds the tables, to 1 MiB, and the time of a row. */
#define MAX_SPLITS	2048
/* A column's first cut sets the missing value apart, and these are the rest. */
#define COLUMN_CUTS	254
/* Measured work, in cycles. */
#define COLUMN_WORK	14

/* An input's thresholds are sorted keys. Each COLUMN_CUTS of them make a column. */
struct input {
	u32 first;		/* in builder.cuts */
	u32 cuts;
	u32 column;		/* its first, in builder.column */
};

struct column {
	u32 input;
	u32 first;
	u32 cuts;
};

struct builder {
	const struct lakeml_net *net;
	struct lakeml_unfolded unfolded;
	u32 trees;
	u32 leaves;
	u32 splits;		/* of vectors */
	u32 columns;
	u32 pages;
	struct column column[LAKEML_MAX_COLUMNS];
	u64 *order;		/* the trees, sorted by their output and then by their size */
	struct input *input;
	u64 *cuts;
};

static u64 order_key(u32 output, u32 leaves, u32 tree)
{
	return (u64)output << 48 | (u64)leaves << 32 | tree;
}

static u32 output_of(u64 key)
{
	return key >> 48;
}

static u32 leaves_of(u64 key)
{
	return (u16)(key >> 32);
}

static struct input *input_of(const struct builder *b, const struct lakeml_split *split)
{
	return &b->input[split->branch->input & LAKEML_BRANCH_INDEX];
}

/* Order the trees, and count their splits by input. Return false if some tree does not fit. */
static bool order_trees(struct builder *b)
{
	const struct lakeml_trees *trees = &b->net->trees;
	u32 t, i, most = 0;

	for (t = 0; t < b->trees; t++) {
		if (b->leaves > MAX_SPLITS * LAKEML_TREE_LANES ||
		    !lakeml_unfold(&b->unfolded, trees, t, LAKEML_SMALL_LEAVES))
			return false;
		for (i = 0; i + 1 < b->unfolded.leaves; i++) {
			if (b->unfolded.split[i].branch->input & LAKEML_BRANCH_CATEGORICAL)
				return false;
			input_of(b, &b->unfolded.split[i])->cuts++;
		}
		b->leaves += b->unfolded.leaves;
		b->order[t] = order_key(t * trees->forest->width % b->net->outputs, b->unfolded.leaves, t);
	}
	lakeml_sort_unique(b->order, b->trees);
	for (t = 0; t < b->trees; t++) {
		most = lakeml_max(most, leaves_of(b->order[t]) - 1);
		if ((t + 1) % LAKEML_TREE_LANES == 0 || t + 1 == b->trees) {
			b->splits += most;
			most = 0;
		}
	}
	return b->splits && b->splits <= MAX_SPLITS;
}

static u32 pages_of(const struct column *column)
{
	return (1 + column->cuts) / LAKEML_PAGE_CUTS + 1;
}

/* Return false if there are too many. */
static bool list_columns(struct builder *b)
{
	u32 next = 0, t, i;

	for (i = 0; i < b->net->inputs; i++) {
		b->input[i].first = next;
		next += b->input[i].cuts;
		b->input[i].cuts = 0;
	}
	for (t = 0; t < b->trees; t++) {
		lakeml_unfold(&b->unfolded, &b->net->trees, t, LAKEML_SMALL_LEAVES);
		for (i = 0; i + 1 < b->unfolded.leaves; i++) {
			struct input *in = input_of(b, &b->unfolded.split[i]);

			b->cuts[in->first + in->cuts++] = lakeml_search_key(b->unfolded.split[i].branch->threshold);
		}
	}
	for (i = 0; i < b->net->inputs; i++) {
		struct input *in = &b->input[i];

		in->cuts = lakeml_sort_unique(b->cuts + in->first, in->cuts);
		in->column = b->columns;
		for (next = 0; next < in->cuts; next += COLUMN_CUTS) {
			if (b->columns == LAKEML_MAX_COLUMNS)
				return false;
			b->column[b->columns] =
				(struct column){ i, in->first + next, lakeml_min(in->cuts - next, COLUMN_CUTS) };
			b->pages += 1 + pages_of(&b->column[b->columns++]);
		}
		lakeml_relax();
	}
	return true;
}

static void fill_columns(const struct builder *b, struct lakeml_lanes *lanes)
{
	u32 first_page = b->columns, c, i;

	for (c = 0; c < b->columns; c++) {
		const struct column *column = &b->column[c];

		lanes->column[c] = (struct lakeml_column){ column->input, first_page };
		for (i = 0; i < LAKEML_PAGE_CUTS * LAKEML_PAGE_CUTS; i++) {
			u32 page = i / LAKEML_PAGE_CUTS;
			s64 cut = i ? S64_MAX : LAKEML_MISSING;

			if (i && i <= column->cuts)
				cut = lakeml_search_key(b->cuts[column->first + i - 1]);
			if (page < pages_of(column))
				lanes->page[first_page + page].cut[i % LAKEML_PAGE_CUTS] = cut;
			lanes->page[c].cut[page] = cut;
		}
		first_page += pages_of(column);
	}
}

/* Return the position of a split's threshold among its input's. */
static u32 cut_of(const struct builder *b, const struct lakeml_split *split)
{
	const struct input *in = input_of(b, split);
	u32 low = 0, high = in->cuts - 1;

	while (low < high) {
		u32 middle = (low + high) / 2;

		if (b->cuts[in->first + middle] < lakeml_search_key(split->branch->threshold))
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static void fill_trees(struct builder *b, struct lakeml_lanes *lanes)
{
	const struct lakeml_unfolded *tree = &b->unfolded;
	u32 first_split = 0, first_leaf = 0, t, i;

	for (t = 0; t < b->trees; t++) {
		u32 group = t / LAKEML_TREE_LANES, lane = t % LAKEML_TREE_LANES;

		if (group && !lane)
			first_split += lanes->splits[group - 1];
		lakeml_unfold(&b->unfolded, &b->net->trees, (u32)b->order[t], LAKEML_SMALL_LEAVES);
		lanes->splits[group] = lakeml_max(lanes->splits[group], tree->leaves - 1);
		for (i = 0; i + 1 < tree->leaves; i++) {
			struct lakeml_split_lanes *vector = &lanes->split[first_split + i];
			const struct lakeml_split *split = &tree->split[i];
			u32 cut = cut_of(b, split);

			vector->column[lane] = input_of(b, split)->column + cut / COLUMN_CUTS;
			vector->last_left[lane] = (1 + cut % COLUMN_CUTS) ^ LAKEML_RANK_SIGN;
			vector->first[lane] = split->first;
			vector->skipped[lane] = split->middle - split->first;
			if (split->branch->input & LAKEML_BRANCH_MISSING_RIGHT)
				lanes->missing_right[first_split + i][lane] = 0xff;
		}
		memcpy(lanes->leaves.leaf + first_leaf, tree->leaf, tree->leaves * sizeof(*tree->leaf));
		lakeml_leaves_append(&lanes->leaves, t, first_leaf, output_of(b->order[t]));
		first_leaf += tree->leaves;
	}
}

/* Describe the tables, place them from an address on, and return their end. */
static size_t place_tables(const struct builder *b, struct lakeml_lanes *lanes, size_t next)
{
	struct lakeml_leaves *leaves = &lanes->leaves;
	u32 shuffles;

	lanes->groups = DIV_ROUND_UP(b->trees, LAKEML_TREE_LANES);
	lanes->columns = b->columns;
	lanes->tables = DIV_ROUND_UP(b->columns, LAKEML_TABLE_COLUMNS);
	shuffles = lanes->tables <= 2 ? 2 : lanes->tables <= 4 ? 4 : 8;
	lanes->work = LAKEML_SETUP_WORK + b->columns * COLUMN_WORK + b->splits * (2 + shuffles) +
		      b->trees * LAKEML_LEAF_WORK;
	leaves->width = b->net->trees.forest->width;
	leaves->value = b->net->trees.value;

	lanes->column = lakeml_take(&next, b->columns * sizeof(*lanes->column));
	lanes->splits = lakeml_take(&next, lanes->groups * sizeof(*lanes->splits));
	leaves->run = lakeml_take(&next, lakeml_min(b->trees, b->net->outputs) * sizeof(*leaves->run));
	leaves->first = lakeml_take(&next, b->trees * sizeof(*leaves->first));
	lanes->page = lakeml_take(&next, b->pages * sizeof(*lanes->page));
	lanes->split = lakeml_take(&next, b->splits * sizeof(*lanes->split));
	leaves->leaf = lakeml_take(&next, b->leaves * sizeof(*leaves->leaf));
	lanes->missing_right = lakeml_take(&next, b->splits * sizeof(*lanes->missing_right));
	return next;
}

static bool build(struct builder *b, struct lakeml_lanes **lanes, u32 work_to_beat)
{
	struct lakeml_lanes measured;
	size_t size;

	if (!order_trees(b))
		return true;
	b->cuts = lakeml_alloc(b->leaves * sizeof(*b->cuts));
	if (!b->cuts)
		return false;
	if (!list_columns(b))
		return true;
	size = place_tables(b, &measured, 0);
	if (measured.work >= work_to_beat)
		return true;
	*lanes = lakeml_alloc(sizeof(**lanes) + LAKEML_CACHE_LINE + size);
	if (!*lanes)
		return false;
	place_tables(b, *lanes, (size_t)(*lanes + 1));
	fill_columns(b, *lanes);
	fill_trees(b, *lanes);
	return true;
}

bool lakeml_lanes_build(struct lakeml_lanes **lanes, const struct lakeml_net *net, u32 work_to_beat)
{
	u32 trees = net->trees.forest->trees;
	struct builder *b;
	bool built;

	if (!trees || trees > LAKEML_SMALL_TREES)
		return true;
	b = lakeml_alloc(sizeof(*b) + trees * sizeof(*b->order) + net->inputs * sizeof(*b->input));
	if (!b)
		return false;
	b->net = net;
	b->trees = trees;
	b->order = (u64 *)(b + 1);
	b->input = (struct input *)(b->order + trees);
	built = build(b, lanes, work_to_beat);
	lakeml_free(b->cuts);
	lakeml_free(b);
	return built;
}

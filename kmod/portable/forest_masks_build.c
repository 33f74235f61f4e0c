// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Chooses the trees that get masks, and builds the tables that forest_masks.h describes. */
#include "forest_masks.h"
#include "forest_walk.h"

#define BLOCK_BITS	(8 * LAKEML_CACHE_LINE)
/* A tree's bits are read as one word. */
#define MAX_LEAVES	64
/* These bound the tables, to under 20 MiB at the very worst, and the time to build them. */
#define MAX_BLOCKS	64
#define MAX_MASKS	65536
#define MAX_SET_WORDS	16
#define MAX_CATEGORIES	(64 * MAX_SET_WORDS)
#define MAX_DEPTH	16

/* Measured work, in cycles. */
#define MASK_WORK		10
#define VECTOR_MASK_WORK	6

/* A split of a tree that has masks. */
struct test {
	const struct lakeml_branch *branch;
	u64 left_leaves;
	u16 block;
	u16 first_byte;		/* its tree's, in the block */
};

/* An input that some test reads. */
struct input {
	u32 first;		/* its tests, in builder.order */
	u32 end;
	u32 cuts;
};

struct masked_tree {
	u32 index;
	u16 first_byte;
	u16 output;
};

struct builder {
	const struct lakeml_net *net;
	struct lakeml_unfolded unfolded;
	/* Of the blocks that were accepted. The arrays go on with the block that is being filled. */
	u32 blocks;
	u32 trees;
	u32 tests;
	u32 most_masks;
	u32 lookups;
	u32 walk_work;
	u16 block_inputs[MAX_BLOCKS];
	struct masked_tree *tree;
	struct test *test;
	s32 *leaf;
	/* Of the block that is being filled. */
	u32 new_bytes;
	u32 new_trees;
	u32 new_tests;
	u16 *extra_masks;	/* by input */
	/* An input's cuts are the values after which some test of it changes sides, as sorted keys. */
	u64 *cuts;
	u64 *block_cuts;
	u64 *order;		/* the tests' indices, sorted by input and then by block */
	struct input *input;
	u32 inputs;
	u32 masks;
	u32 next_lane[MAX_BLOCKS];
};

static u32 input_of(const struct test *test)
{
	return test->branch->input & LAKEML_BRANCH_INDEX;
}

static u32 set_words(const struct lakeml_branch *branch)
{
	return branch->input & LAKEML_BRANCH_CATEGORICAL ? (u64)branch->threshold >> 32 : 0;
}

/* Return one more than the highest value in a branch's set, or 0 if it has none. */
static u32 categories(const struct lakeml_trees *trees, const struct lakeml_branch *branch)
{
	u32 words;

	for (words = set_words(branch); words; words--) {
		u64 last = trees->sets[(u32)branch->threshold + words - 1];

		if (last)
			return 64 * words - __builtin_clzll(last);
	}
	return 0;
}

static bool unfold(struct builder *b, u32 tree)
{
	u32 i;

	if (!lakeml_unfold(&b->unfolded, &b->net->trees, tree, MAX_LEAVES))
		return false;
	for (i = 0; i + 1 < b->unfolded.leaves; i++)
		if (set_words(b->unfolded.split[i].branch) > MAX_SET_WORDS)
			return false;
	return true;
}

/* Accept the block that was being filled if its masks fit, and are less work than walking its trees. */
static void close_block(struct builder *b)
{
	const struct lakeml_trees *trees = &b->net->trees;
	const struct test *test = b->test + b->tests;
	u32 masks = b->new_tests, inputs = 0, work = 0, i;

	for (i = 0; i < b->new_tests; i++) {
		u16 *extra = &b->extra_masks[input_of(&test[i])];

		/* The lowest rank, the missing value's, and the categories' with one above them. */
		*extra = lakeml_max(*extra, 3 + categories(trees, test[i].branch));
	}
	for (i = 0; i < b->new_tests; i++) {
		u16 *extra = &b->extra_masks[input_of(&test[i])];

		inputs += *extra > 0;
		masks += *extra;
		*extra = 0;
	}
	for (i = 0; i < b->new_trees; i++)
		work += lakeml_walk_work(trees, trees->root[b->tree[b->trees + i].index]);

	if (work > MASK_WORK * inputs + LAKEML_LEAF_WORK * b->new_trees &&
	    b->most_masks + masks <= MAX_MASKS) {
		b->walk_work += work;
		b->lookups += inputs;
		b->most_masks += masks;
		b->trees += b->new_trees;
		b->tests += b->new_tests;
		b->block_inputs[b->blocks++] = inputs;
	}
	b->new_bytes = 0;
	b->new_trees = 0;
	b->new_tests = 0;
	lakeml_relax();
}

/* Put the unfolded tree at the next free byte. */
static void add_tree(struct builder *b, u32 index, u32 output)
{
	u32 first_byte = b->blocks * LAKEML_CACHE_LINE + b->new_bytes, i;
	const struct lakeml_unfolded *tree = &b->unfolded;

	memcpy(b->leaf + 8 * first_byte, tree->leaf, tree->leaves * sizeof(*tree->leaf));
	for (i = 0; i + 1 < tree->leaves; i++) {
		const struct lakeml_split *split = &tree->split[i];

		b->test[b->tests + b->new_tests++] = (struct test){
			split->branch, (1ULL << split->middle) - (1ULL << split->first), b->blocks, b->new_bytes
		};
	}
	b->tree[b->trees + b->new_trees++] = (struct masked_tree){ index, first_byte, output };
	b->new_bytes += DIV_ROUND_UP(tree->leaves, 8);
}

/* Fill blocks with the first @count trees, taking together those that add to the same scores. */
static void choose_trees(struct builder *b, u32 count)
{
	u32 width = b->net->trees.forest->width, groups = b->net->outputs / width, group, t;

	for (group = 0; group < groups; group++) {
		for (t = group; t < count; t += groups) {
			if (!unfold(b, t))
				continue;
			if (b->new_bytes + DIV_ROUND_UP(b->unfolded.leaves, 8) > LAKEML_CACHE_LINE)
				close_block(b);
			if (b->blocks == MAX_BLOCKS)
				return;
			add_tree(b, t, group * width);
		}
	}
	close_block(b);
}

static const struct test *test_at(const struct builder *b, u32 position)
{
	return &b->test[(u32)b->order[position]];
}

/* List the cuts of some tests of one input, and return their number. */
static u32 list_cuts(const struct builder *b, u32 first, u32 end, u64 *cuts)
{
	u32 count = 0, most = 0, flags = 0, i;

	for (i = first; i < end; i++) {
		const struct lakeml_branch *branch = test_at(b, i)->branch;

		flags |= branch->input;
		if (branch->input & LAKEML_BRANCH_CATEGORICAL)
			most = lakeml_max(most, categories(&b->net->trees, branch));
		else if (branch->threshold != S64_MAX)
			cuts[count++] = lakeml_search_key(branch->threshold);
	}
	if (flags & LAKEML_BRANCH_MISSING_RIGHT)
		cuts[count++] = lakeml_search_key(LAKEML_MISSING);
	for (i = 0; most && i <= most; i++)
		cuts[count++] = lakeml_search_key((s64)i - 1);
	return lakeml_sort_unique(cuts, count);
}

/* Return where the tests of the next block begin. */
static u32 block_end(const struct builder *b, u32 first, u32 end)
{
	u32 i = first;

	while (i < end && test_at(b, i)->block == test_at(b, first)->block)
		i++;
	return i;
}

/* List the inputs, those with the deepest search first, and count the masks. */
static void list_inputs(struct builder *b)
{
	struct input *unsorted = b->input + b->net->inputs, *in = unsorted;
	u32 depth, i, next;

	for (i = 0; i < b->tests; i++)
		b->order[i] = (u64)input_of(&b->test[i]) << 32 | i;
	lakeml_sort_unique(b->order, b->tests);
	for (i = 0; i < b->tests; in++) {
		in->first = i;
		in->end = i;
		while (in->end < b->tests && input_of(test_at(b, in->end)) == input_of(test_at(b, i)))
			in->end++;
		in->cuts = list_cuts(b, in->first, in->end, b->cuts);
		for (; i < in->end; i = next) {
			next = block_end(b, i, in->end);
			b->masks += 1 + list_cuts(b, i, next, b->block_cuts);
		}
		lakeml_relax();
	}
	for (depth = MAX_DEPTH + 1; depth--;)
		for (i = 0; unsorted + i < in; i++)
			if (lakeml_search_depth(unsorted[i].cuts) == depth)
				b->input[b->inputs++] = unsorted[i];
}

/* Write the masks of one input in one block, and point each of the input's ranks at its mask. */
static void fill_masks(struct builder *b, struct lakeml_masks *masks, u32 first, u32 end, u32 cuts,
		       u16 *mask_of)
{
	u32 block_cuts = list_cuts(b, first, end, b->block_cuts), rank, own = 0, i;

	for (rank = 0; rank <= block_cuts; rank++) {
		union lakeml_mask *mask = &masks->mask[b->masks + rank];
		/* The lowest value of this rank. */
		s64 x = lakeml_search_key(rank ? b->block_cuts[rank - 1] + 1 : 0);

		memset(mask, 0xff, sizeof(*mask));
		for (i = first; i < end; i++) {
			const struct test *test = test_at(b, i);
			u8 *byte = mask->byte + test->first_byte;
			u64 cleared;

			if (!lakeml_goes_right(&b->net->trees, test->branch, x))
				continue;
			for (cleared = test->left_leaves; cleared; cleared >>= 8)
				*byte++ &= ~cleared;
		}
	}
	for (rank = 0; rank <= cuts; rank++) {
		mask_of[(size_t)rank * masks->blocks] = b->masks + own;
		own += own < block_cuts && b->block_cuts[own] == b->cuts[rank];
	}
	b->masks += 1 + block_cuts;
}

static void fill_inputs(struct builder *b, struct lakeml_masks *masks)
{
	u32 place = 0, lane, i, next;
	u64 *keys = masks->keys;

	memcpy(masks->inputs, b->block_inputs, b->blocks * sizeof(*masks->inputs));
	for (i = 1; i < b->blocks; i++)
		b->next_lane[i] = b->next_lane[i - 1] + b->block_inputs[i - 1];
	b->masks = 0;
	for (lane = 0; lane < b->inputs; lane++) {
		struct lakeml_search *search = &masks->search[lane / LAKEML_SEARCH_LANES];
		const struct input *in = &b->input[lane];
		u32 own = lane % LAKEML_SEARCH_LANES;

		if (lane && !own)
			keys += lakeml_search_keys(search[-1].depth);
		search->depth = lakeml_max(search->depth, lakeml_search_depth(in->cuts));
		search->input[own] = input_of(test_at(b, in->first));
		masks->origin[lane] = place;
		list_cuts(b, in->first, in->end, b->cuts);
		lakeml_search_fill(keys, own, search->depth, b->cuts, in->cuts);
		for (i = in->first; i < in->end; i = next) {
			u32 block = test_at(b, i)->block;

			next = block_end(b, i, in->end);
			masks->lane[b->next_lane[block]++] = lane;
			fill_masks(b, masks, i, next, in->cuts, masks->mask_of + place + block);
			lakeml_relax();
		}
		place += (in->cuts + 1) * b->blocks;
	}
}

static void fill_trees(const struct builder *b, struct lakeml_leaves *leaves, bool *has_masks)
{
	u32 i;

	memcpy(leaves->leaf, b->leaf, b->blocks * BLOCK_BITS * sizeof(*b->leaf));
	for (i = 0; i < b->trees; i++) {
		lakeml_leaves_append(leaves, i, 8 * b->tree[i].first_byte, b->tree[i].output);
		has_masks[b->tree[i].index] = true;
	}
}

/* Describe the tables, place them from an address on, and return their end. */
static size_t place_tables(const struct builder *b, struct lakeml_masks *masks, size_t next)
{
	struct lakeml_leaves *leaves = &masks->leaves;
	u32 work = LAKEML_SETUP_WORK + b->trees * LAKEML_LEAF_WORK, i;
	size_t keys = 0, ranks = 0;

	for (i = 0; i < b->inputs; i++) {
		u32 depth = lakeml_search_depth(b->input[i].cuts);

		ranks += b->input[i].cuts + 1;
		if (i % LAKEML_SEARCH_LANES == 0) {
			keys += lakeml_search_keys(depth);
			work += lakeml_search_work(depth);
		}
	}
	masks->blocks = b->blocks;
	masks->searches = DIV_ROUND_UP(b->inputs, LAKEML_SEARCH_LANES);
	masks->lookups = b->lookups;
	masks->work = work + MASK_WORK * b->lookups;
	masks->vector_work = work + VECTOR_MASK_WORK * b->lookups;
	leaves->width = b->net->trees.forest->width;
	leaves->value = b->net->trees.value;

	masks->search = lakeml_take(&next, masks->searches * sizeof(*masks->search));
	masks->origin = lakeml_take(&next, masks->searches * LAKEML_SEARCH_LANES * sizeof(*masks->origin));
	masks->inputs = lakeml_take(&next, b->blocks * sizeof(*masks->inputs));
	masks->lane = lakeml_take(&next, b->lookups * sizeof(*masks->lane));
	leaves->run = lakeml_take(&next, lakeml_min(b->trees, b->net->outputs) * sizeof(*leaves->run));
	leaves->first = lakeml_take(&next, b->trees * sizeof(*leaves->first));
	masks->keys = lakeml_take(&next, keys * sizeof(*masks->keys));
	masks->mask_of = lakeml_take(&next, ranks * b->blocks * sizeof(*masks->mask_of));
	leaves->leaf = lakeml_take(&next, b->blocks * BLOCK_BITS * sizeof(*leaves->leaf));
	masks->mask = lakeml_take(&next, b->masks * sizeof(*masks->mask));
	return next;
}

static bool build(struct builder *b, struct lakeml_masks **masks, u32 count, bool *has_masks)
{
	struct lakeml_masks measured;
	size_t size;

	choose_trees(b, count);
	list_inputs(b);
	size = place_tables(b, &measured, 0);
	/* So the model's cost, which is that of a walk, is still a bound on the work. */
	if (measured.work >= b->walk_work)
		return true;
	*masks = lakeml_alloc(sizeof(**masks) + LAKEML_CACHE_LINE + size);
	if (!*masks)
		return false;
	place_tables(b, *masks, (size_t)(*masks + 1));
	fill_inputs(b, *masks);
	fill_trees(b, &(*masks)->leaves, has_masks);
	return true;
}

bool lakeml_masks_build(struct lakeml_masks **masks, const struct lakeml_net *net, bool *has_masks)
{
	u32 count = lakeml_min(net->trees.forest->trees, LAKEML_SMALL_TREES);
	size_t bits = lakeml_min(count / (BLOCK_BITS / MAX_LEAVES) + 1, MAX_BLOCKS) * BLOCK_BITS;
	size_t cuts = bits + MAX_CATEGORIES + 2;
	struct builder *b = lakeml_alloc(sizeof(*b));
	bool built;

	if (!b)
		return false;
	b->net = net;
	b->tree = lakeml_alloc(bits / 8 * sizeof(*b->tree));
	b->leaf = lakeml_alloc(bits * sizeof(*b->leaf));
	b->test = lakeml_alloc(bits * sizeof(*b->test));
	b->order = lakeml_alloc((bits + 2 * cuts) * sizeof(u64));
	b->input = lakeml_alloc(2 * net->inputs * sizeof(*b->input));
	b->extra_masks = lakeml_alloc(net->inputs * sizeof(*b->extra_masks));
	built = b->tree && b->leaf && b->test && b->order && b->input && b->extra_masks;
	if (built) {
		b->cuts = b->order + bits;
		b->block_cuts = b->cuts + cuts;
		built = build(b, masks, count, has_masks);
	}
	lakeml_free(b->extra_masks);
	lakeml_free(b->input);
	lakeml_free(b->order);
	lakeml_free(b->test);
	lakeml_free(b->leaf);
	lakeml_free(b->tree);
	lakeml_free(b);
	return built;
}

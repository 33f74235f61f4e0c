/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The integer engine. Inference takes no lock, allocates nothing and never sleeps. */
#ifndef LAKEML_ENGINE_H
#define LAKEML_ENGINE_H

#include "net.h"

/* A dense layer's arrays, laid out for one path. */
struct lakeml_packed {
	const struct lakeml_dense *dense;
	void *memory;
	void *weights;
	s32 *bias;
	s32 *scale;
	u32 units;		/* the layer's outputs */
	u32 outputs;		/* with padding */
	u32 groups;		/* vector paths: the groups of input levels that are broadcast */
	u32 top;
	u8 activation;
	u8 in_bytes;		/* of an input level */
	u8 out_bytes;		/* of an output level; 4 for the last layer's sums */
	u8 method;		/* vector paths: an enum lakeml_method */
	u8 lanes;		/* the scalar path: outputs in a word */
	bool follows_relu;	/* so that many of its input levels are zero, and most are small */
	bool listed;		/* the scalar path: whether it skips zero levels */
};

/* A whole network, laid out for one path. */
struct lakeml_plan {
	enum lakeml_path path;
	void *inputs;		/* vector paths: the inputs' scaling */
	const struct lakeml_counts *counts;	/* the same in short, in that memory, if all inputs are small counts */
	struct lakeml_graph_plan *graph;	/* a graph has this, and neither of the others */
	struct lakeml_packed packed[LAKEML_MAX_LAYERS];
};

/* The shortest way to answer a single row. */
enum lakeml_row_way {
	LAKEML_ROW_AS_BATCH,
	LAKEML_ROW_COMPACT,	/* compact.c */
	LAKEML_ROW_CHAIN,	/* chain_row.c */
};

#define LAKEML_COMPACT_BYTES	(12 << 10)

struct lakeml_engine {
	struct lakeml_net net;
	struct lakeml_plan scalar;
	struct lakeml_plan vector;	/* its path is scalar if there is none */
	size_t vector_rows;		/* the fewest rows that repay an FPU section */
	size_t block;			/* rows that go through a layer together */
	size_t stride;			/* bytes from one row's levels to the next's */
	struct lakeml_forest_plan *forest;	/* NULL in a network */
	bool has_fallback;		/* the image has one, and max_cost allows it */
	bool has_margin;		/* close calls go to the fallback */
	u8 row_way;			/* an enum lakeml_row_way */
	u8 head;
	u16 compact_size;		/* 0 unless the model is a small chain of dense layers */
	u16 compact_cycles;		/* about how long a row takes in that form */
	/* See compact.h. It is here, and not behind a pointer, to save a cache miss. */
	u64 compact[LAKEML_COMPACT_BYTES / sizeof(u64)];
};

/*
 * Check an image, which must outlive the engine, and lay it out for a path.
 * Returns 0, or a negative errno and the reason. May sleep. Destroy the engine
 * either way.
 */
int lakeml_engine_init(struct lakeml_engine *engine, const void *image, size_t size, u32 path,
		       u64 max_cost, const char **why);
void lakeml_engine_destroy(struct lakeml_engine *engine);

/* The scratch memory for calls of up to count rows. It needs no alignment. */
size_t lakeml_engine_scratch(const struct lakeml_engine *engine, size_t count);

/* Start to fetch what an inference reads first. A hook calls this before it computes the features. */
static __always_inline void lakeml_engine_prefetch(const struct lakeml_engine *engine)
{
	lakeml_prefetch(&engine->net, 1);
	lakeml_prefetch(&engine->row_way, 3);
}

enum lakeml_forest_method {
	LAKEML_FOREST_WALK = 1,
	LAKEML_FOREST_MASKS = 2,
	LAKEML_FOREST_LANES = 4,
};

/* Return the methods that the engine chose for a forest's trees, or 0 for a network. */
u32 lakeml_forest_methods(const struct lakeml_engine *engine);

/* What happened to any of a call's rows. */
enum lakeml_run_flag {
	LAKEML_RAN_VECTOR = 1,
	/* lakeml_is_out_of_range() tells which features are. */
	LAKEML_OUT_OF_RANGE = 2,
	/* The row needs a fallback, and there is none: the answer may not be the float model's. */
	LAKEML_UNRELIABLE = 4,
};

/*
 * Each row of answers is the decision followed by net.outputs scores. Returns
 * the flags of enum lakeml_run_flag.
 */
u32 lakeml_engine_run(const struct lakeml_engine *engine, const s64 *rows, size_t count,
		      s64 *answers, void *scratch);

/* Give the same answers, but return only whether a vector path ran. Trees skip the range check. */
bool lakeml_engine_infer(const struct lakeml_engine *engine, const s64 *rows, size_t count,
			 s64 *answers, void *scratch);

#endif

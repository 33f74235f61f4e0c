/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The interface between the engine and its paths: scalar, AVX2, AVX-512 and VNNI. */
#ifndef LAKEML_PATHS_H
#define LAKEML_PATHS_H

#include "engine.h"

/* The multiply-adds after which an FPU section ends and a new one begins: some 30 us. */
#define LAKEML_SECTION_COST	(1 << 21)
/* A vector path can compute any multiple of this many outputs on its own. */
#define LAKEML_SLICE		128
/* The widest vector. Rows of levels are padded to it, and the padding's weights are zero. */
#define LAKEML_ALIGNMENT	64
/* lakeml_avx2_inputs() loads this many inputs at a time, so a row must have at least as many. */
#define LAKEML_AVX2_MIN_INPUTS	4

/* Rows of levels on their way through a layer. */
struct lakeml_pass {
	const u8 *in;
	u8 *out;
	size_t rows;
	size_t stride;
};

/* plan.c. Planning fails only for want of memory. */
bool lakeml_plan_init(struct lakeml_engine *engine, struct lakeml_plan *plan, enum lakeml_path path);
void lakeml_plan_destroy(struct lakeml_plan *plan);
/* Allocates packed's arrays, for its padded outputs. */
bool lakeml_packed_alloc(struct lakeml_packed *packed, size_t weight_bytes);

/* infer.c. Answer rows by the quantized layers alone, and return the flags of enum lakeml_run_flag. */
u32 lakeml_engine_layers(const struct lakeml_engine *engine, const s64 *rows, size_t count,
			 s64 *answers, void *scratch);

/* network.c. Both return LAKEML_OUT_OF_RANGE or 0. Call the second only in an FPU section. */
size_t lakeml_network_scratch(const struct lakeml_engine *engine, size_t count);
u32 lakeml_network_scalar(const struct lakeml_engine *engine, const s64 *row, s64 *answer, void *scratch);
u32 lakeml_network_vector(const struct lakeml_engine *engine, const s64 *rows, size_t count,
			  s64 *answers, void *scratch);

/* graph_plan.c and graph_run.c. A run also returns LAKEML_UNRELIABLE if an embedding lacks a row. */
bool lakeml_graph_plan_init(struct lakeml_engine *engine, struct lakeml_plan *plan);
void lakeml_graph_plan_destroy(struct lakeml_graph_plan *plan);
size_t lakeml_graph_scratch(const struct lakeml_engine *engine);
u32 lakeml_graph_run(const struct lakeml_engine *engine, bool vector, const s64 *rows, size_t count,
		     s64 *answers, void *scratch);

/* forest_run.c. These do for a forest what the engine's functions of the same names do. */
int lakeml_forest_load(struct lakeml_engine *engine, u32 path, const char **why);
void lakeml_forest_unload(struct lakeml_engine *engine);
size_t lakeml_forest_scratch(const struct lakeml_engine *engine, size_t count);
u32 lakeml_forest_run(const struct lakeml_engine *engine, const s64 *rows, size_t count, s64 *answers,
		      void *scratch);
/* Trees clamp nothing, so their range is looked at apart. Returns LAKEML_OUT_OF_RANGE or 0. */
u32 lakeml_forest_range(const struct lakeml_engine *engine, const s64 *rows, size_t count);

/* scalar.c. A list has room for a u64 for each input. */
bool lakeml_scalar_pack(struct lakeml_packed *packed);
void lakeml_scalar_dense(const struct lakeml_packed *packed, const u8 *in, void *list, u8 *out);

/*
 * compact_pack.c and compact.c. Packing fails only for want of memory. A row gets no answer, and false, if it
 * is out of range. Its scratch memory holds a layer's words of sums, and then its levels.
 */
#define LAKEML_COMPACT_WORDS	64
#define LAKEML_COMPACT_WIDTH	128
#define LAKEML_COMPACT_SCRATCH	((1 + LAKEML_COMPACT_WORDS + LAKEML_COMPACT_WIDTH) * sizeof(u64))
bool lakeml_compact_pack(struct lakeml_engine *engine);
bool lakeml_compact_row(const void *form, const s64 *row, s64 *answer, void *scratch);

/* chain_row.c. Call the second only in an FPU section. It returns LAKEML_OUT_OF_RANGE or 0. */
bool lakeml_chain_row_suits(const struct lakeml_engine *engine);
u32 lakeml_chain_row(const struct lakeml_engine *engine, const s64 *row, s64 *answer, void *scratch);

/* How a vector path sums a layer. */
enum lakeml_method {
	LAKEML_BYTES,		/* four 8-bit products a lane */
	LAKEML_NARROW,		/* the same, kept in 16 bits to the end, as that provably fits */
	LAKEML_WORDS,		/* two 16-bit products a lane */
	LAKEML_DOT,		/* a few scores: lanes run along the inputs instead */
	LAKEML_PAIRS,		/* two 8-bit products a 16-bit lane: see pairs.c */
	LAKEML_SPARSE_PAIRS,
};

/* Vectors of sums that stay in registers. */
#define LAKEML_TILE		8
#define LAKEML_DOT_OUTPUTS	4

/* The scaling of eight inputs, a lane each. */
struct lakeml_octet {
	s64 low[8], high[8], drop[8], multiplier[8], half[8], shift[8];
};

/*
 * The scaling of 16 inputs that are small counts, so that 16-bit lanes can do most of it. The last of these
 * structs ends with the row, and may overlap the one before.
 */
struct lakeml_counts {
	s64 low[16];
	u16 span[16], multiplier[16];
};

/* vector_pack.c */
bool lakeml_vector_pack(struct lakeml_packed *packed, enum lakeml_path path);
bool lakeml_vector_pack_inputs(const struct lakeml_net *net, struct lakeml_plan *plan);

/* pairs_pack.c. Choosing sets the method, or returns false if neither of the two suits the layer. */
bool lakeml_pairs_choose(struct lakeml_packed *packed);
bool lakeml_pairs_pack(struct lakeml_packed *packed);

/* Return the bytes that come before a tile's weights. */
static __always_inline size_t lakeml_pairs_header(const struct lakeml_packed *packed)
{
	return packed->method == LAKEML_SPARSE_PAIRS ? ALIGN(2 * packed->groups, LAKEML_ALIGNMENT) : 0;
}

/* Return where the tile begins whose first output that is. */
static __always_inline size_t lakeml_pairs_offset(const struct lakeml_packed *packed, size_t first)
{
	return first * 2 * packed->groups + first / (16 * LAKEML_TILE) * lakeml_pairs_header(packed);
}

/*
 * Call these only in an FPU section. The AVX2 inputs() and dot() serve every
 * vector path. inputs() returns whether it had to clamp any value.
 */
void lakeml_avx512_curve(const struct lakeml_packed *packed, const struct lakeml_pass *pass);
bool lakeml_avx512_inputs(const struct lakeml_engine *engine, const s64 *rows,
			  const struct lakeml_pass *pass);
bool lakeml_avx2_inputs(const struct lakeml_engine *engine, const s64 *rows,
			const struct lakeml_pass *pass);
void lakeml_avx2_dot(const struct lakeml_packed *packed, const struct lakeml_pass *pass);
void lakeml_avx2_pairs(const struct lakeml_packed *packed, const struct lakeml_pass *pass, u32 first, u32 end);
void lakeml_avx2_sparse_pairs(const struct lakeml_packed *packed, const struct lakeml_pass *pass, u32 first, u32 end);
void lakeml_avx2_curve(const struct lakeml_packed *packed, const struct lakeml_pass *pass);

/* dense() finishes a ReLU layer, and leaves the sums of any other. */
#define LAKEML_VECTOR_PATH(name)								\
	void lakeml_##name##_dense(const struct lakeml_packed *packed,				\
				   const struct lakeml_pass *pass, u32 first, u32 end);		\
	u32 lakeml_##name##_peak(u32 seed)

LAKEML_VECTOR_PATH(avx2);
LAKEML_VECTOR_PATH(avx512);
LAKEML_VECTOR_PATH(vnni);

/* Direct calls: behind a retpoline, an indirect one costs as much as a small layer. */
#ifdef __x86_64__
#define LAKEML_ON_PATH(path, function, ...)						\
	((path) == LAKEML_PATH_AVX2	? lakeml_avx2_##function(__VA_ARGS__) :		\
	 (path) == LAKEML_PATH_AVX512	? lakeml_avx512_##function(__VA_ARGS__) :	\
					  lakeml_vnni_##function(__VA_ARGS__))
#endif

#endif

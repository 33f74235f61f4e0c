/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A dense layer on a vector path. Each path's file includes this once, having
 * defined NAME(), TARGET, the type vec and these operations on it:
 *
 *   vec_load(p), vec_splat(x)	 a vector; one 32-bit value in every lane
 *   vec_bytes(sum, a, w)	 sum + four unsigned x signed 8-bit products a lane
 *   vec_words(sum, a, w)	 sum + two 16-bit products a lane
 *   vec_narrow(sum, a, w)	 as vec_bytes, but in pairs into 16-bit lanes
 *   vec_fastest(sum, a, w)	 the faster of those two
 *   vec_part(v, i)		 its i-th 256 bits
 *   vec_pin(v)			 keeps v in a register, unknown to the compiler
 *   vec_store_bytes(...)	 optional: the ReLU of four vectors, at their full width
 */
#define LANES	(sizeof(vec) / 4)
#define PARTS	(sizeof(vec) / 32)
/* The wide paths have registers for two rows of sums, and one load of weights then serves both. */
#define TILE_ROWS PARTS
/* Layers with more groups than this skip those whose levels are all zero. */
#define SKIP_FROM 16

/* Packing saturates, which is most of a ReLU. It works within halves, so a permute follows. */
static TARGET __always_inline void store_levels(const __m256i *v, u32 count, u32 bytes, u32 top,
						u8 *out)
{
	__m256i x;
	u32 i;

	if (bytes == 1) {
		LAKEML_UNROLL
		for (i = 0; i < count; i += 4) {
			x = _mm256_packs_epi32(v[i], v[(i + 1) % count]);
			x = _mm256_packus_epi16(x, _mm256_packs_epi32(v[(i + 2) % count],
								       v[(i + 3) % count]));
			x = _mm256_min_epu8(x, _mm256_set1_epi8(top));
			x = _mm256_permutevar8x32_epi32(x, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
			_mm256_storeu_si256((void *)(out + 8 * i), x);
		}
		return;
	}
	LAKEML_UNROLL
	for (i = 0; i < count; i += 2) {
		x = _mm256_packus_epi32(v[i], v[(i + 1) % count]);
		x = _mm256_min_epu16(x, _mm256_set1_epi16(top));
		_mm256_storeu_si256((void *)(out + 16 * i), _mm256_permute4x64_epi64(x, 0xd8));
	}
}

static TARGET __always_inline void finish(const struct lakeml_packed *packed, u32 method,
					  u32 activation, const vec *sum, u32 vectors,
					  size_t first, u8 *out)
{
	const s32 *bias = packed->bias + first, *scale = packed->scale + first;
	__m256i v[LAKEML_TILE * PARTS];
	u32 count = vectors * PARTS, i;

#ifdef vec_store_bytes
	if (method != LAKEML_NARROW && activation == LAKEML_ACT_RELU && vectors >= 4 && packed->out_bytes == 1) {
		LAKEML_UNROLL
		for (i = 0; i < vectors; i += 4)
			vec_store_bytes(out + first + i * LANES, sum + i, scale + i * LANES, packed->top);
		return;
	}
#endif
	_Pragma("GCC unroll 16")
	for (i = 0; i < count; i++) {
		v[i] = vec_part(sum[i / PARTS], i % PARTS);
		if (method == LAKEML_NARROW)
			v[i] = _mm256_add_epi32(_mm256_madd_epi16(v[i], _mm256_set1_epi16(1)),
						load256(bias + 8 * i));
		if (activation == LAKEML_ACT_RELU)
			v[i] = _mm256_srav_epi32(v[i], load256(scale + 8 * i));
		else
			_mm256_storeu_si256((void *)(out + 4 * first + 32 * i), v[i]);
	}
	if (activation == LAKEML_ACT_RELU)
		store_levels(v, count, packed->out_bytes, packed->top, out + first * packed->out_bytes);
}

/* The levels of some rows, and their sums for a tile of outputs. */
struct rows {
	const u8 *in;
	size_t stride;
	vec sum[TILE_ROWS][LAKEML_TILE];
};

static TARGET __always_inline void add_group(struct rows *rows, u32 count, u32 vectors, u32 method,
					     const u8 *weights, size_t group)
{
	vec a[TILE_ROWS];
	u32 r, v;

	LAKEML_UNROLL
	for (r = 0; r < count; r++)
		a[r] = vec_splat(((const s32 *)(rows->in + r * rows->stride))[group]);
	weights += group * vectors * sizeof(vec);
	LAKEML_UNROLL
	for (v = 0; v < vectors; v++) {
		vec w = vec_load(weights + v * sizeof(vec));

		if (count > 1)
			vec_pin(w);	/* or it is loaded again for each row */
		LAKEML_UNROLL
		for (r = 0; r < count; r++) {
			vec sum = rows->sum[r][v];

			rows->sum[r][v] = method == LAKEML_BYTES ? vec_bytes(sum, a[r], w) :
					  method == LAKEML_WORDS ? vec_words(sum, a[r], w) :
								   vec_narrow(sum, a[r], w);
		}
	}
}

/* A bit for each of up to 64 groups that has a level above zero. */
static TARGET __always_inline u64 active_groups(const u8 *levels, u32 groups)
{
	u64 idle = 0;
	u32 g;

	LAKEML_UNROLL
	for (g = 0; g < groups; g += 8) {
		__m256i zero = _mm256_cmpeq_epi32(load256(levels + 4 * g), _mm256_setzero_si256());

		idle |= (u64)_mm256_movemask_ps(_mm256_castsi256_ps(zero)) << g;
	}
	return ~idle & (~0ULL >> (64 - groups));
}

static TARGET __always_inline void tile(const struct lakeml_packed *packed, u32 count, u32 vectors,
					u32 method, u32 activation, size_t first, const u8 *in, u8 *out,
					size_t stride)
{
	size_t groups = packed->groups, g;
	const u8 *weights = (const u8 *)packed->weights + first * groups * 4;
	struct rows rows;
	u32 r, v;

	rows.in = in;
	rows.stride = stride;
	LAKEML_UNROLL
	for (r = 0; r < count; r++) {
		LAKEML_UNROLL
		for (v = 0; v < vectors; v++)
			rows.sum[r][v] = method == LAKEML_NARROW ? vec_splat(0) :
					 vec_load(packed->bias + first + v * LANES);
	}
	if (vectors < 4 || method == LAKEML_NARROW || groups <= SKIP_FROM) {
		g = 0;
		if (groups % 2)
			add_group(&rows, count, vectors, method, weights, g++);
		for (; g < groups; g += 2) {
			add_group(&rows, count, vectors, method, weights, g);
			add_group(&rows, count, vectors, method, weights, g + 1);
		}
	} else {
		for (g = 0; g < groups; g += 64, rows.in += 4 * 64, weights += 64 * vectors * sizeof(vec)) {
			u64 active = 0;

			LAKEML_UNROLL
			for (r = 0; r < count; r++)
				active |= groups - g >= 64 ? active_groups(rows.in + r * stride, 64) :
							     active_groups(rows.in + r * stride, groups - g);
			for (; active; active &= active - 1)
				add_group(&rows, count, vectors, method, weights, _tzcnt_u64(active));
		}
	}
	LAKEML_UNROLL
	for (r = 0; r < count; r++)
		finish(packed, method, activation, rows.sum[r], vectors, first, out + r * stride);
}

/* Every row goes through a tile before the next tile, so its weights come from the cache. */
static TARGET __always_inline void tiles(const struct lakeml_packed *packed, u32 method,
					 u32 activation, const struct lakeml_pass *pass,
					 size_t first, size_t end)
{
	const size_t stride = pass->stride, size = pass->rows * stride;
	const u8 *in = pass->in;
	u8 *out = pass->out;
	size_t at;

#define TILE(count, vectors) tile(packed, count, vectors, method, activation, first, in + at, out + at, stride)
	for (; first + LAKEML_TILE * LANES <= end; first += LAKEML_TILE * LANES) {
		for (at = 0; TILE_ROWS > 1 && at + TILE_ROWS * stride <= size; at += TILE_ROWS * stride)
			TILE(TILE_ROWS, LAKEML_TILE);
		for (; at < size; at += stride)
			TILE(1, LAKEML_TILE);
	}
	if (end - first == 4 * LANES)
		for (at = 0; at < size; at += stride)
			TILE(1, 4);
	else if (end - first == 2 * LANES)
		for (at = 0; at < size; at += stride)
			TILE(1, 2);
	else if (end - first == LANES)
		for (at = 0; at < size; at += stride)
			TILE(1, 1);
}

/* A function for each kind of layer: in one, they would fight over the registers. */
#define DEFINE_TILES(name, method, activation)							\
	static TARGET noinline void name(const struct lakeml_packed *packed,			\
					 const struct lakeml_pass *pass, u32 first, u32 end)	\
	{											\
		tiles(packed, method, activation, pass, first, end);				\
	}

DEFINE_TILES(bytes_relu, LAKEML_BYTES, LAKEML_ACT_RELU)
DEFINE_TILES(narrow_relu, LAKEML_NARROW, LAKEML_ACT_RELU)
DEFINE_TILES(words_relu, LAKEML_WORDS, LAKEML_ACT_RELU)
DEFINE_TILES(bytes_sums, LAKEML_BYTES, LAKEML_ACT_SCORE)
DEFINE_TILES(narrow_sums, LAKEML_NARROW, LAKEML_ACT_SCORE)
DEFINE_TILES(words_sums, LAKEML_WORDS, LAKEML_ACT_SCORE)

TARGET void NAME(dense)(const struct lakeml_packed *packed, const struct lakeml_pass *pass,
			u32 first, u32 end)
{
	bool relu = packed->activation == LAKEML_ACT_RELU;

	if (packed->method == LAKEML_PAIRS)
		lakeml_avx2_pairs(packed, pass, first, end);
	else if (packed->method == LAKEML_SPARSE_PAIRS)
		lakeml_avx2_sparse_pairs(packed, pass, first, end);
	else if (packed->method == LAKEML_BYTES)
		relu ? bytes_relu(packed, pass, first, end) : bytes_sums(packed, pass, first, end);
	else if (packed->method == LAKEML_NARROW)
		relu ? narrow_relu(packed, pass, first, end) : narrow_sums(packed, pass, first, end);
	else
		relu ? words_relu(packed, pass, first, end) : words_sums(packed, pass, first, end);
}

/* 8-bit multiply-adds as fast as the CPU can: no loads, and nothing to wait for. */
TARGET u32 NAME(peak)(u32 seed)
{
	vec a = vec_splat(seed), w = vec_splat(~seed), sum[12];
	__m256i total = _mm256_setzero_si256();
	u32 i, v;

	_Pragma("GCC unroll 12")
	for (v = 0; v < 12; v++)
		sum[v] = a;
	for (i = 0; i < LAKEML_PEAK_COST / (12 * sizeof(vec)); i++) {
		_Pragma("GCC unroll 12")
		for (v = 0; v < 12; v++) {
			vec_pin(a);
			sum[v] = vec_fastest(sum[v], a, w);
		}
	}
	_Pragma("GCC unroll 12")
	for (v = 0; v < 12; v++)
		total = _mm256_add_epi32(total, vec_part(sum[v], 0));
	return _mm256_extract_epi32(total, 0);
}

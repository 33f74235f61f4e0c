/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What each operation of a field expression means. The module's evaluator and
 * the generated bcc program both compile this text, so it includes nothing and
 * avoids signed division, which older BPF lacks.
 */
#ifndef LAKEML_FIELD_OPS_H
#define LAKEML_FIELD_OPS_H

static __always_inline u64 lakeml_magnitude(s64 x)
{
	return x < 0 ? -(u64)x : (u64)x;
}

static __always_inline s64 lakeml_op_bits(int op, s64 a, u32 first, u32 count)
{
	u64 top = (u64)a << (64 - first - count);

	if (a == LAKEML_MISSING)
		return LAKEML_MISSING;
	return op == LAKEML_OP_SBITS ? (s64)top >> (64 - count) : (s64)(top >> (64 - count));
}

static __always_inline s64 lakeml_op_select(s64 a, s64 b, s64 c)
{
	if (a == LAKEML_MISSING)
		return LAKEML_MISSING;
	return a ? b : c;
}

static __always_inline s64 lakeml_op_log2(s64 a)
{
	u64 rest = a, log = 0;

	if (a < 0)
		return LAKEML_MISSING;
	/* BPF has no instruction for this. */
#define LAKEML_HALVE_RANGE(bits) do {							\
		u64 shift = (-(rest >> (bits)) >> 63) * (bits);			\
		rest >>= shift;								\
		log += shift;								\
	} while (0)
	LAKEML_HALVE_RANGE(32);
	LAKEML_HALVE_RANGE(16);
	LAKEML_HALVE_RANGE(8);
	LAKEML_HALVE_RANGE(4);
	LAKEML_HALVE_RANGE(2);
	LAKEML_HALVE_RANGE(1);
	return log;
}

static __always_inline s64 lakeml_op_hash(u64 a, u64 b)
{
	a *= 0x9e3779b97f4a7c15ULL;
	a = ((a ^ a >> 32) + b) * 0xbf58476d1ce4e5b9ULL;
	a = (a ^ a >> 29) * 0x94d049bb133111ebULL;
	return (a ^ a >> 32) >> 1;
}

static __always_inline s64 lakeml_op_binary(int op, s64 a, s64 b)
{
	u64 part;

	if (op == LAKEML_OP_DEFAULT)
		return a == LAKEML_MISSING ? b : a;
	if (a == LAKEML_MISSING || b == LAKEML_MISSING)
		return LAKEML_MISSING;
	switch (op) {
	case LAKEML_OP_ADD:
		return (u64)a + (u64)b;
	case LAKEML_OP_SUB:
		return (u64)a - (u64)b;
	case LAKEML_OP_MUL:
		return (u64)a * (u64)b;
	case LAKEML_OP_DIV:
		if (!b)
			return LAKEML_MISSING;
		part = lakeml_magnitude(a) / lakeml_magnitude(b);
		return (a ^ b) < 0 ? -part : part;
	case LAKEML_OP_MOD:
		if (!b)
			return LAKEML_MISSING;
		part = lakeml_magnitude(a) % lakeml_magnitude(b);
		return a < 0 ? -part : part;
	case LAKEML_OP_AND:
		return a & b;
	case LAKEML_OP_OR:
		return a | b;
	case LAKEML_OP_XOR:
		return a ^ b;
	case LAKEML_OP_SHL:
		return (u64)a << (b & 63);
	case LAKEML_OP_SHR:
		return a >> (b & 63);
	case LAKEML_OP_EQ:
		return a == b;
	case LAKEML_OP_MIN:
		return a < b ? a : b;
	case LAKEML_OP_MAX:
		return a > b ? a : b;
	case LAKEML_OP_HASH:
		return lakeml_op_hash(a, b);
	default:
		return a < b;
	}
}

#endif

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

static __always_inline s64 lakeml_op_binary(int op, s64 a, s64 b)
{
	u64 part;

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
	default:
		return a < b;
	}
}

#endif

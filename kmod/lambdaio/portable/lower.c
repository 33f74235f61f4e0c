// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Arithmetic and comparisons, in instructions that every JIT gets right and that cannot trap. */
#include "emit.h"

/* The real r10 is never the program's. */
static u8 operand(struct emitter *e, u8 reg)
{
	if (reg != SBPF_FP)
		return reg;
	get(e, AX, SEEN_FP);
	return AX;
}

/*
 * Emit signed division as unsigned division of magnitudes. A remainder has the dividend's sign. The
 * most negative number is its own magnitude.
 */
static void divide_signed(struct emitter *e, u8 class, u8 op, u8 dst, u8 by)
{
	u8 compare = class == BPF_ALU64 ? BPF_JMP : BPF_JMP32;
	u32 done = new_label(e), by_negative, dst_negative;

	for (by_negative = 0; by_negative < 2; by_negative++) {
		for (dst_negative = 0; dst_negative < 2; dst_negative++) {
			u32 other = new_label(e);

			sbpf_put_jump(e, compare | (by_negative ? BPF_JSGE : BPF_JSLT), by, 0, 0, other);
			sbpf_put_jump(e, compare | (dst_negative ? BPF_JSGE : BPF_JSLT), dst, 0, 0, other);
			if (by_negative)
				sbpf_put(e, class | BPF_NEG, by, 0, 0, 0);
			if (dst_negative)
				sbpf_put(e, class | BPF_NEG, dst, 0, 0, 0);
			sbpf_put(e, class | op | BPF_X, dst, by, 0, 0);
			if (dst_negative != (by_negative && op == BPF_DIV))
				sbpf_put(e, class | BPF_NEG, dst, 0, 0, 0);
			go(e, done);
			place(e, other);
		}
	}
	place(e, done);
}

static void divide(struct emitter *e, const struct bpf_insn *insn, u8 src)
{
	u8 class = BPF_CLASS(insn->code), op = BPF_OP(insn->code), dst = insn->dst_reg;
	bool by_register = BPF_SRC(insn->code) == BPF_X;
	u32 by_zero = new_label(e), done = new_label(e);

	if (by_register)
		sbpf_put_jump(e, (class == BPF_ALU64 ? BPF_JMP : BPF_JMP32) | BPF_JEQ, src, 0, 0, by_zero);
	if (!by_register && !insn->imm) {
		go(e, by_zero);
	} else if (insn->off) {
		u8 by = borrow(e, BORROWED, 1 << dst | 1 << src);

		by_register ? op_reg(e, BPF_MOV, by, src) : op_imm(e, BPF_MOV, by, insn->imm);
		divide_signed(e, class, op, dst, by);
		get(e, by, BORROWED);
	} else {
		sbpf_put(e, insn->code, dst, src, 0, insn->imm);
	}
	place(e, done);
	if (!by_register && insn->imm)
		return;
	e->section = COLD;
	place(e, by_zero);
	op == BPF_DIV ? op_imm(e, BPF_MOV, dst, 0) : sbpf_put(e, class | BPF_MOV | BPF_X, dst, dst, 0, 0);
	go(e, done);
	e->section = HOT;
}

static void load_constant(struct emitter *e, const struct bpf_insn *insn)
{
	u64 offset = sbpf_wide(insn) - LAKEML_SBPF_ADDRESS(LAKEML_SBPF_DATA);

	/* Without checks on accesses, addresses are real ones. */
	if (e->checks < SBPF_BY_HELPER && offset < e->program->image->data_size)
		load_wide(e, insn->dst_reg, (size_t)e->program->data + offset);
	else
		load_wide(e, insn->dst_reg, sbpf_wide(insn));
}

static void calculate(struct emitter *e, const struct bpf_insn *insn)
{
	u8 class = BPF_CLASS(insn->code), op = BPF_OP(insn->code), dst = insn->dst_reg;
	u8 src = operand(e, insn->src_reg);
	u32 bits = class == BPF_ALU64 ? 64 : 32;

	if (op == BPF_DIV || op == BPF_MOD) {
		divide(e, insn, src);
	} else if (op == BPF_MOV && insn->off) {
		sbpf_put(e, insn->code, dst, src, 0, 0);
		sbpf_put(e, class | BPF_LSH, dst, 0, 0, bits - insn->off);
		sbpf_put(e, class | BPF_ARSH, dst, 0, 0, bits - insn->off);
	} else if (op == BPF_END && class == BPF_ALU64) {
		sbpf_put(e, BPF_ALU | BPF_END | BPF_TO_BE, dst, 0, 0, insn->imm);
	} else {
		bool shifts = op == BPF_LSH || op == BPF_RSH || op == BPF_ARSH;

		sbpf_put(e, insn->code, dst, src, 0, shifts ? insn->imm & (s32)(bits - 1) : insn->imm);
	}
}

void sbpf_lower(struct emitter *e, u32 span, bool rebased)
{
	const struct bpf_insn *insn = &e->program->insns[e->pc];

	if (insn->code == SBPF_LDDW)
		load_constant(e, insn);
	else if (sbpf_is_access(insn))
		sbpf_access(e, span, rebased);
	else
		calculate(e, insn);
}

void sbpf_branch(struct emitter *e, bool inverted, u32 label)
{
	static const u8 opposites[] = {
		[BPF_JEQ >> 4] = BPF_JNE, [BPF_JNE >> 4] = BPF_JEQ, [BPF_JGT >> 4] = BPF_JLE,
		[BPF_JLE >> 4] = BPF_JGT, [BPF_JGE >> 4] = BPF_JLT, [BPF_JLT >> 4] = BPF_JGE,
		[BPF_JSGT >> 4] = BPF_JSLE, [BPF_JSLE >> 4] = BPF_JSGT, [BPF_JSGE >> 4] = BPF_JSLT,
		[BPF_JSLT >> 4] = BPF_JSGE,
	};
	const struct bpf_insn *insn = &e->program->insns[e->pc];
	u8 dst = operand(e, insn->dst_reg), src = operand(e, insn->src_reg), op = BPF_OP(insn->code);

	if (inverted && op == BPF_JSET) {
		u32 some_set = new_label(e);

		sbpf_put_jump(e, insn->code, dst, src, insn->imm, some_set);
		go(e, label);
		place(e, some_set);
	} else {
		sbpf_put_jump(e, insn->code ^ (inverted ? op ^ opposites[op >> 4] : 0), dst, src, insn->imm, label);
	}
}

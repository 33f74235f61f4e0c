// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Loads and stores: from the address that a program sees to the real one, or to a failure. */
#include "emit.h"

/*
 * Guess the region that each register points into. That only orders the checks, so a wrong guess
 * costs only time.
 */
void sbpf_guess_regions(struct emitter *e)
{
	const struct sbpf_program *program = e->program;
	u8 spilled[SBPF_FRAME / 8] = { 0 }, now[SBPF_REGS];
	u32 i, reg, edge;

	e->regions[program->image->entry][1] = 1 + LAKEML_SBPF_OUTPUT;
	e->regions[program->image->entry][2] = 1 + LAKEML_SBPF_INPUT;
	e->regions[program->image->entry][SBPF_FP] = 1 + LAKEML_SBPF_STACK;
	for (i = program->reached; i--;) {
		u32 pc = program->order[i];
		const struct bpf_insn *insn = &program->insns[pc];
		bool spill = sbpf_is_access(insn) && in_own_frame(insn) && sbpf_order(insn) == 3;
		u8 *dst = &now[insn->dst_reg];

		memcpy(now, e->regions[pc], sizeof(now));
		if (insn->code == SBPF_LDDW)
			*dst = sbpf_wide(insn) >> 28 == 1 + LAKEML_SBPF_DATA ? 1 + LAKEML_SBPF_DATA : 0;
		else if (insn->code == (BPF_ALU64 | BPF_MOV | BPF_X))
			*dst = now[insn->src_reg];
		else if (insn->code == (BPF_ALU64 | BPF_ADD | BPF_X))
			*dst = *dst ?: now[insn->src_reg];
		else if (spill && BPF_CLASS(insn->code) == BPF_STX)
			spilled[(-insn->off - 1) / 8] = now[insn->src_reg];
		else if (spill && BPF_CLASS(insn->code) == BPF_LDX)
			*dst = spilled[(-insn->off - 1) / 8];
		else if (!sbpf_is_jump(insn) && !sbpf_is_store(insn) && insn->code != (BPF_ALU64 | BPF_ADD))
			*dst = 0;
		for (edge = SBPF_NEXT; edge <= SBPF_CALLED; edge++) {
			s64 to = sbpf_successor(program, pc, edge);

			for (reg = 0; to != SBPF_NOWHERE && reg < SBPF_REGS; reg++)
				e->regions[to][reg] = e->regions[to][reg] ?: now[reg];
		}
	}
}

static void get_address(struct emitter *e, u8 dst, const struct bpf_insn *insn)
{
	sbpf_base(insn) == SBPF_FP ? get(e, dst, SEEN_FP) : op_reg(e, BPF_MOV, dst, sbpf_base(insn));
}

static void fail(struct emitter *e)
{
	op_imm(e, BPF_MOV, AX, e->pc);
	go(e, e->out_of_bounds);
}

/*
 * Emit a bounds check that leaves the real address in AX. An offset below a region wraps to one
 * above its limit.
 */
static void check(struct emitter *e, const struct bpf_insn *insn, u8 spare)
{
	bool write = sbpf_is_store(insn);
	u32 guess = e->regions[e->pc][sbpf_base(insn)], found = new_label(e), n;
	u32 likely = guess ? guess - 1 : write ? LAKEML_SBPF_OUTPUT : LAKEML_SBPF_INPUT;
	s32 origin = -insn->off;

	get_address(e, AX, insn);
	for (n = 0; n < (write ? SBPF_WRITABLE : SBPF_REGIONS); n++) {
		u32 region = nth_region(likely, n, write), elsewhere = new_label(e);

		op_imm(e, BPF_SUB, AX, LAKEML_SBPF_ADDRESS(region) + origin);
		origin = -LAKEML_SBPF_ADDRESS(region);
		get(e, spare, LIMIT + 4 * region + sbpf_order(insn));
		if_reg(e, BPF_JGE, AX, spare, elsewhere);
		get(e, spare, BASE + region);
		if (n)
			go(e, found);
		e->section = COLD;
		place(e, elsewhere);
	}
	fail(e);
	e->section = HOT;
	place(e, found);
	op_reg(e, BPF_ADD, AX, spare);
}

/* Emit the same check as a helper call, which is the paper's baseline. */
static void check_by_helper(struct emitter *e, const struct bpf_insn *insn)
{
	u32 outside = new_label(e);

	keep(e, 6, false);
	get_address(e, 2, insn);
	op_imm(e, BPF_ADD, 2, insn->off);
	op_imm(e, BPF_MOV, 3, 1 << sbpf_order(insn));
	op_imm(e, BPF_MOV, 4, sbpf_is_store(insn));
	get(e, 1, RUN);
	sbpf_put(e, BPF_JMP | BPF_CALL, 0, 0, 0, SBPF_TRANSLATE);
	if_imm(e, BPF_JEQ, 0, 0, outside);
	op_reg(e, BPF_MOV, AX, 0);
	keep(e, 6, true);
	e->section = COLD;
	place(e, outside);
	fail(e);
	e->section = HOT;
}

/* Nothing else writes to a run's stack or output, so plain instructions are atomic enough. */
static void update(struct emitter *e, const struct bpf_insn *insn, u8 base, s16 off, u8 src, u8 old)
{
	u8 load = BPF_LDX | BPF_MEM | BPF_SIZE(insn->code), store = BPF_STX | BPF_MEM | BPF_SIZE(insn->code);
	u32 differs = new_label(e);

	sbpf_put(e, load, old, base, off, 0);
	if (insn->imm == BPF_CMPXCHG) {
		sbpf_put_jump(e, (sbpf_order(insn) == 3 ? BPF_JMP : BPF_JMP32) | BPF_JNE | BPF_X, old, 0, 0, differs);
		sbpf_put(e, store, base, src, off, 0);
		place(e, differs);
		op_reg(e, BPF_MOV, 0, old);
	} else if (insn->imm & BPF_FETCH) {
		/* Through AX, because src may be the base as well. */
		op_reg(e, BPF_MOV, AX, base);
		if (insn->imm != BPF_XCHG)
			op_reg(e, insn->imm & ~BPF_FETCH, src, old);
		sbpf_put(e, store, AX, src, off, 0);
		op_reg(e, BPF_MOV, src, old);
	} else {
		op_reg(e, insn->imm, old, src);
		sbpf_put(e, store, base, old, off, 0);
	}
}

/* With a span, the loop's guard has proved the access; rebased, its register holds a real address. */
void sbpf_access(struct emitter *e, u32 span, bool rebased)
{
	const struct bpf_insn *insn = &e->program->insns[e->pc];
	bool atomic = BPF_MODE(insn->code) == BPF_ATOMIC, store = sbpf_is_store(insn);
	bool direct = rebased || (e->checks < SBPF_BY_HELPER && sbpf_base(insn) != SBPF_FP);
	bool proved = direct || span != NO_SPAN || in_own_frame(insn) || e->checks < SBPF_BY_HELPER;
	bool stores_fp = store && insn->src_reg == SBPF_FP, borrows = atomic || (store && !proved);
	u32 operands = 1 << insn->dst_reg | 1 << insn->src_reg, bits = 8 << sbpf_order(insn);
	u8 spare = borrows ? borrow(e, BORROWED, operands) : insn->dst_reg;
	u8 src = stores_fp ? borrow(e, BORROWED + 1, operands | 1 << spare) : insn->src_reg;
	u8 base = direct ? sbpf_base(insn) : AX;
	s16 off = proved ? insn->off : 0;

	if (span != NO_SPAN && !rebased) {
		get(e, AX, DELTA + span);
		op_reg(e, BPF_ADD, AX, sbpf_base(insn));
	} else if (proved && !direct) {
		get(e, AX, REAL_FP);
	} else if (!proved) {
		e->checks == SBPF_BY_HELPER ? check_by_helper(e, insn) : check(e, insn, spare);
	}

	if (stores_fp)
		get(e, src, SEEN_FP);
	if (atomic)
		update(e, insn, base, off, src, spare);
	else if (store)
		sbpf_put(e, insn->code, base, src, off, insn->imm);
	else
		sbpf_put(e, BPF_LDX | BPF_MEM | BPF_SIZE(insn->code), insn->dst_reg, base, off, 0);
	if (BPF_MODE(insn->code) == SBPF_MEMSX) {
		op_imm(e, BPF_LSH, insn->dst_reg, 64 - bits);
		op_imm(e, BPF_ARSH, insn->dst_reg, 64 - bits);
	}
	if (stores_fp)
		get(e, src, BORROWED + 1);
	if (borrows)
		get(e, spare, BORROWED);
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A second copy of a loop, without the checks that a guard before it has made. The guard works out
 * how many iterations stay inside the regions and the fuel, and pays for them. The copy does that
 * many at the most, and the checked code does the rest, so every failure is the interpreter's.
 */
#include "emit.h"

/* The guard's registers. */
enum { COUNT, VALUE, OTHER, TEMPS };

static u64 magnitude(s64 value)
{
	return value < 0 ? -value : value;
}

static void divide(struct emitter *e, u8 reg, u64 by)
{
	if (by & (by - 1))
		op_imm(e, BPF_DIV, reg, by);
	else if (by > 1)
		op_imm(e, BPF_RSH, reg, __builtin_ctzll(by));
}

static void evaluate(struct emitter *e, u8 dst, const struct term *term)
{
	u32 reg;

	load_wide(e, dst, term->plus);
	for (reg = 0; reg < SBPF_REGS; reg++) {
		if (!term->times[reg])
			continue;
		if (reg < TEMPS || reg == SBPF_FP)
			get(e, AX, reg < TEMPS ? SAVED + reg : SEEN_FP);
		else
			op_reg(e, BPF_MOV, AX, reg);
		if (term->times[reg] != 1)
			op_imm(e, BPF_MUL, AX, term->times[reg]);
		op_reg(e, BPF_ADD, dst, AX);
	}
}

static void at_most(struct emitter *e, u8 reg)
{
	u32 lower = new_label(e);

	if_reg(e, BPF_JLE, COUNT, reg, lower);
	op_reg(e, BPF_MOV, COUNT, reg);
	place(e, lower);
}

static void guard_span(struct emitter *e, u32 index, u32 give_up)
{
	const struct span *span = &e->loop.spans[index];
	u32 found = new_label(e), n, origin = 0;

	evaluate(e, VALUE, &span->first);
	for (n = 0; n < (span->write ? SBPF_WRITABLE : SBPF_REGIONS); n++) {
		u32 region = nth_region(span->write ? LAKEML_SBPF_OUTPUT : LAKEML_SBPF_INPUT, n, span->write);
		u32 elsewhere = new_label(e);

		op_imm(e, BPF_SUB, VALUE, LAKEML_SBPF_ADDRESS(region) - origin);
		origin = LAKEML_SBPF_ADDRESS(region);
		get(e, OTHER, LIMIT + 4 * region);
		if_reg(e, BPF_JGE, VALUE, OTHER, elsewhere);
		get(e, AX, BASE + region);
		op_imm(e, BPF_SUB, AX, origin);
		go(e, found);
		place(e, elsewhere);
	}
	go(e, give_up);

	/* VALUE becomes the room below the span, and OTHER the room above. */
	place(e, found);
	set(e, DELTA + index, AX);
	op_reg(e, BPF_SUB, OTHER, VALUE);
	op_imm(e, BPF_SUB, OTHER, span->size);
	if_imm(e, BPF_JSLT, OTHER, 0, give_up);
	if (span->stride) {
		u8 room = span->stride > 0 ? OTHER : VALUE;

		divide(e, room, magnitude(span->stride));
		op_imm(e, BPF_ADD, room, 1);
		at_most(e, room);
	}
}

static void rebase(struct emitter *e, u8 op)
{
	u32 reg;

	for (reg = 0; reg < SBPF_FP; reg++) {
		if (e->loop.rebased[reg] != NO_SPAN) {
			get(e, AX, DELTA + e->loop.rebased[reg]);
			op_reg(e, op, reg, AX);
		}
	}
}

static void guard_loop(struct emitter *e, u32 body)
{
	const struct loop *loop = &e->loop;
	u32 give_up = new_label(e), i;

	keep(e, TEMPS, false);
	get(e, COUNT, FUEL);
	if (loop->test.pc != U32_MAX) {
		evaluate(e, VALUE, &loop->test.low);
		evaluate(e, OTHER, &loop->test.high);
		if_reg(e, loop->test.unless, VALUE, OTHER, give_up);
		op_reg(e, BPF_SUB, OTHER, VALUE);
		divide(e, OTHER, loop->test.gain);
		at_most(e, OTHER);
	}
	for (i = 0; i < loop->span_count; i++)
		guard_span(e, i, give_up);
	if_imm(e, BPF_JEQ, COUNT, 0, give_up);

	get(e, AX, FUEL);
	op_reg(e, BPF_SUB, AX, COUNT);
	set(e, FUEL, AX);
	op_imm(e, BPF_MUL, COUNT, loop->step[loop->counter]);
	set(e, STOP, COUNT);
	keep(e, TEMPS, true);
	rebase(e, BPF_ADD);
	get(e, AX, STOP);
	op_reg(e, BPF_ADD, AX, loop->counter);
	set(e, STOP, AX);
	go(e, body);

	place(e, give_up);
	keep(e, TEMPS, true);
	go(e, loop->head);
}

/* Emit a loop exit, which refunds the unfinished iterations' fuel and continues in the checked code. */
static void leave(struct emitter *e, enum sbpf_edge edge)
{
	struct loop *loop = &e->loop;
	s64 step = loop->step[loop->counter];
	u8 spare = borrow(e, BORROWED, 1 << loop->counter);

	sbpf_step_terms(e->program, loop, e->pc);
	get(e, spare, STOP);
	op_reg(e, BPF_SUB, spare, loop->counter);
	op_imm(e, BPF_ADD, spare, loop->after.of[loop->counter].plus);
	if (step < 0)
		op_imm(e, BPF_NEG, spare, 0);
	divide(e, spare, magnitude(step));
	get(e, AX, FUEL);
	op_reg(e, BPF_ADD, AX, spare);
	set(e, FUEL, AX);
	get(e, spare, BORROWED);
	rebase(e, BPF_SUB);
	sbpf_follow(e, edge);
}

/* labels: one for each member, one for the test that precedes the head, and one for the end. */
#define TOP(labels)	((labels) + e->loop.count)
#define DONE(labels)	(TOP(labels) + 1)

/* An edge that is sure to be followed. */
static void follow(struct emitter *e, u32 labels, enum sbpf_edge edge)
{
	const struct loop *loop = &e->loop;
	u32 to = sbpf_successor(e->program, e->pc, edge);

	if (!loop->place[to]) {
		leave(e, edge);
	} else if (edge == SBPF_TAKEN && to == loop->head) {
		get(e, AX, STOP);
		if_reg(e, BPF_JNE, loop->counter, AX, labels);
		go(e, DONE(labels));
	} else if (edge == SBPF_TAKEN) {
		go(e, labels + loop->place[to] - 1);
	}
}

static void branch(struct emitter *e, u32 labels)
{
	const struct loop *loop = &e->loop;
	u32 to = sbpf_successor(e->program, e->pc, SBPF_TAKEN);

	if (loop->place[to]) {
		sbpf_branch(e, false, to == loop->head ? TOP(labels) : labels + loop->place[to] - 1);
	} else {
		u32 out = new_label(e);

		sbpf_branch(e, false, out);
		e->section = COLD;
		place(e, out);
		leave(e, SBPF_TAKEN);
		e->section = HOT;
	}
	follow(e, labels, SBPF_NEXT);
}

void sbpf_hoist(struct emitter *e)
{
	const struct loop *loop = &e->loop;
	u32 labels = e->labels, i;

	for (i = 0; i < loop->count + 2; i++)
		new_label(e);
	if (e->full)
		return;
	guard_loop(e, labels);
	place(e, DONE(labels));
	rebase(e, BPF_SUB);
	go(e, loop->head);

	/* In the program's own order, so that the same branches are taken. */
	for (e->pc = 0; e->pc < e->program->count; e->pc++) {
		const struct bpf_insn *insn = &e->program->insns[e->pc];
		u32 index = loop->place[e->pc] - 1;

		if (!loop->place[e->pc])
			continue;
		if (e->pc == loop->head) {
			place(e, TOP(labels));
			get(e, AX, STOP);
			if_reg(e, BPF_JEQ, loop->counter, AX, DONE(labels));
		}
		place(e, labels + index);
		if (e->pc == loop->test.pc) {
			follow(e, labels, loop->test.edge);
		} else if (!sbpf_is_jump(insn)) {
			sbpf_lower(e, loop->span_of[index],
				   sbpf_is_access(insn) && loop->rebased[sbpf_base(insn)] != NO_SPAN);
			follow(e, labels, SBPF_NEXT);
		} else {
			BPF_OP(insn->code) == BPF_JA ? follow(e, labels, SBPF_TAKEN) : branch(e, labels);
		}
	}
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Static analysis of a loop: which addresses move by a constant in each iteration. Terms wrap at 64
 * bits as registers do, so they are exact. Inner loops and calls count as exits.
 */
#include "emit.h"

#define MAX_STRIDE	(1 << 20)

static bool is_small(s64 value)
{
	return value > -MAX_STRIDE && value < MAX_STRIDE;
}

static bool same_sum(const struct term *a, const struct term *b)
{
	return a->known && b->known && !memcmp(a->times, b->times, sizeof(a->times));
}

static void set_register(struct term *term, u32 reg)
{
	*term = (struct term){ .known = true };
	term->times[reg] = 1;
}

static void set_constant(struct term *term, u64 value)
{
	*term = (struct term){ .plus = value, .known = true };
}

/* Whether it is that register plus a constant. */
static bool follows(const struct term *term, u32 reg)
{
	struct term alone;

	set_register(&alone, reg);
	return same_sum(term, &alone);
}

/* a = a * x + b * y */
static void combine(struct term *a, u64 x, const struct term *b, u64 y)
{
	u32 reg;

	for (reg = 0; reg < SBPF_REGS; reg++)
		a->times[reg] = a->times[reg] * x + b->times[reg] * y;
	a->plus = a->plus * x + b->plus * y;
	a->known &= b->known;
}

static void source_term(struct term *term, const struct terms *terms, const struct bpf_insn *insn)
{
	if (BPF_SRC(insn->code) == BPF_X)
		*term = terms->of[insn->src_reg];
	else
		set_constant(term, insn->imm);
}

static void calculate(struct terms *terms, const struct bpf_insn *insn)
{
	struct term *dst = &terms->of[insn->dst_reg], src;
	u8 op = BPF_OP(insn->code);

	source_term(&src, terms, insn);
	if (op == BPF_MOV && !insn->off)
		*dst = src;
	else if (op == BPF_ADD || op == BPF_SUB)
		combine(dst, 1, &src, op == BPF_ADD ? 1 : -1);
	else if (BPF_SRC(insn->code) == BPF_K && (op == BPF_MUL || op == BPF_LSH))
		combine(dst, op == BPF_MUL ? src.plus : 1ULL << (src.plus & 63), &src, 0);
	else
		dst->known = false;
}

void sbpf_step_terms(const struct sbpf_program *program, struct loop *loop, u32 pc)
{
	const struct bpf_insn *insn = &program->insns[pc];
	struct terms *terms = &loop->after;

	*terms = loop->before[loop->place[pc] - 1];
	if (insn->code == SBPF_LDDW)
		set_constant(&terms->of[insn->dst_reg], sbpf_wide(insn));
	else if (BPF_CLASS(insn->code) == BPF_ALU64)
		calculate(terms, insn);
	else if (sbpf_is_store(insn) && BPF_MODE(insn->code) == BPF_ATOMIC && insn->imm & BPF_FETCH)
		terms->of[insn->imm == BPF_CMPXCHG ? 0 : insn->src_reg].known = false;
	else if (!sbpf_is_store(insn) && !sbpf_is_jump(insn))
		terms->of[insn->dst_reg].known = false;
}

static void merge(struct terms *into, const struct terms *other)
{
	u32 reg;

	if (!into->reached)
		*into = *other;
	for (reg = 0; reg < SBPF_REGS; reg++)
		into->of[reg].known = same_sum(&into->of[reg], &other->of[reg]) &&
				      into->of[reg].plus == other->of[reg].plus;
}

/* Every edge between members but those to the head goes forwards in their order. */
static bool find_members(const struct sbpf_program *program, struct loop *loop)
{
	u32 i, edge;

	memset(loop->place, 0, sizeof(loop->place));
	memset(loop->returns, 0, sizeof(loop->returns));
	for (i = 0;; i++) {
		u32 pc = program->order[i];
		bool barred = program->insns[pc].code == (BPF_JMP | BPF_CALL) ||
			      (program->marks[pc] & SBPF_HEAD && pc != loop->head);

		for (edge = SBPF_NEXT; edge <= SBPF_TAKEN && !barred; edge++) {
			s64 to = sbpf_successor(program, pc, edge);

			loop->returns[pc] |= to != SBPF_NOWHERE && (to == loop->head || loop->returns[to]);
		}
		if (pc == loop->head)
			break;
	}
	loop->count = 0;
	loop->place[loop->head] = loop->returns[loop->head];
	do {
		u32 pc = program->order[i];

		if (!loop->place[pc])
			continue;
		if (loop->count == MAX_LOOP)
			return false;
		loop->members[loop->count++] = pc;
		loop->place[pc] = loop->count;
		for (edge = SBPF_NEXT; edge <= SBPF_TAKEN; edge++) {
			s64 to = sbpf_successor(program, pc, edge);

			if (to != SBPF_NOWHERE && loop->returns[to] && !loop->place[to])
				loop->place[to] = 1;
		}
	} while (i--);
	return loop->count;
}

/* Also chooses the counter: a register from which each way out can tell the iterations done. */
static bool find_steps(const struct sbpf_program *program, struct loop *loop)
{
	u32 counters = ~0U, i, reg, edge;

	for (i = 0; i < loop->count; i++)
		loop->before[i].reached = !i;
	for (reg = 0; reg < SBPF_REGS; reg++)
		set_register(&loop->before[0].of[reg], reg);
	loop->next.reached = false;
	for (i = 0; i < loop->count; i++) {
		u32 pc = loop->members[i];

		sbpf_step_terms(program, loop, pc);
		for (edge = SBPF_NEXT; edge <= SBPF_TAKEN; edge++) {
			s64 to = sbpf_successor(program, pc, edge);

			if (sbpf_stays(program, loop, pc, edge))
				merge(to == loop->head ? &loop->next : &loop->before[loop->place[to] - 1], &loop->after);
			else if (to != SBPF_NOWHERE)
				for (reg = 0; reg < SBPF_REGS; reg++)
					if (!follows(&loop->after.of[reg], reg) || !is_small(loop->after.of[reg].plus))
						counters &= ~(1U << reg);
		}
	}
	loop->steady = 0;
	loop->counter = SBPF_REGS;
	for (reg = 0; reg < SBPF_REGS; reg++) {
		loop->step[reg] = loop->next.of[reg].plus;
		if (!follows(&loop->next.of[reg], reg) || !is_small(loop->step[reg]))
			continue;
		loop->steady |= 1 << reg;
		if (loop->step[reg] && counters & 1 << reg)
			loop->counter = reg;
	}
	return loop->counter < SBPF_REGS;
}

/* Whether the term changes by a small constant from one iteration to the next. */
static bool find_stride(const struct loop *loop, const struct term *term, s64 *stride)
{
	u32 reg;

	*stride = 0;
	for (reg = 0; reg < SBPF_REGS; reg++) {
		if (!term->times[reg])
			continue;
		if (!(loop->steady & 1 << reg) || !is_small(term->times[reg]))
			return false;
		*stride += (s64)term->times[reg] * loop->step[reg];
	}
	return term->known && is_small(*stride);
}

static u32 find_span(struct loop *loop, const struct bpf_insn *insn, const struct term *base)
{
	s64 size = 1 << sbpf_order(insn), stride;
	u64 first = base->plus + insn->off;
	struct span *span;

	if (sbpf_base(insn) == SBPF_FP || !find_stride(loop, base, &stride))
		return NO_SPAN;
	for (span = loop->spans; span < loop->spans + loop->span_count; span++) {
		s64 gap = first - span->first.plus;

		if (!same_sum(&span->first, base) || !is_small(gap))
			continue;
		if (gap < 0) {
			span->first.plus = first;
			span->size -= gap;
			gap = 0;
		}
		span->size = lakeml_max(span->size, gap + size);
		span->write |= sbpf_is_store(insn);
		return span - loop->spans;
	}
	if (loop->span_count == MAX_SPANS)
		return NO_SPAN;
	*span = (struct span){ *base, size, stride, sbpf_is_store(insn) };
	span->first.plus = first;
	return loop->span_count++;
}

/* Find a loop condition that compares an induction term with an invariant one. */
static void find_test(const struct sbpf_program *program, struct loop *loop, u32 index)
{
	u32 pc = loop->members[index];
	const struct bpf_insn *insn = &program->insns[pc];
	const struct term *dst = &loop->before[index].of[insn->dst_reg];
	u8 op = BPF_OP(insn->code);
	bool less = op == BPF_JLT || op == BPF_JLE || op == BPF_JSLT || op == BPF_JSLE;
	bool equality = op == BPF_JEQ || op == BPF_JNE, dst_is_low;
	s64 dst_stride, src_stride;
	enum sbpf_edge edge;
	struct term src;

	if (BPF_CLASS(insn->code) != BPF_JMP || op == BPF_JA || op == BPF_JSET)
		return;
	source_term(&src, &loop->before[index], insn);
	if (!find_stride(loop, dst, &dst_stride) || !find_stride(loop, &src, &src_stride) ||
	    !dst_stride == !src_stride)
		return;
	dst_is_low = dst_stride > src_stride;
	edge = (equality ? op == BPF_JNE : less == dst_is_low) ? SBPF_TAKEN : SBPF_NEXT;
	if (!sbpf_stays(program, loop, pc, edge) || sbpf_stays(program, loop, pc, !edge))
		return;
	loop->test.pc = pc;
	loop->test.edge = edge;
	loop->test.low = dst_is_low ? *dst : src;
	loop->test.high = dst_is_low ? src : *dst;
	loop->test.gain = dst_is_low ? dst_stride - src_stride : src_stride - dst_stride;
	if (equality)
		loop->test.unless = BPF_JEQ;
	else
		loop->test.unless = op == BPF_JSGT || op == BPF_JSGE || op >= BPF_JSLT ? BPF_JSGE : BPF_JGE;
}

/* A register may hold a real address only if nothing but one span's accesses can see its value. */
static u32 find_rebased(const struct sbpf_program *program, const struct loop *loop, u32 reg)
{
	u32 span = NO_SPAN, i;

	for (i = 0; i < loop->count; i++) {
		const struct bpf_insn *insn = &program->insns[loop->members[i]];
		bool accesses = sbpf_is_access(insn), store = sbpf_is_store(insn);
		bool reads_src = accesses ? BPF_CLASS(insn->code) == BPF_STX : BPF_SRC(insn->code) == BPF_X;

		if (loop->members[i] == loop->test.pc || insn->code == (BPF_ALU64 | BPF_ADD | BPF_K) ||
		    (sbpf_is_jump(insn) && BPF_OP(insn->code) == BPF_JA))
			continue;
		if ((reads_src && insn->src_reg == reg) || (!store && insn->dst_reg == reg) ||
		    (store && BPF_MODE(insn->code) == BPF_ATOMIC && !reg))
			return NO_SPAN;
		if (!accesses || sbpf_base(insn) != reg)
			continue;
		if (loop->span_of[i] == NO_SPAN || (span != NO_SPAN && span != loop->span_of[i]))
			return NO_SPAN;
		span = loop->span_of[i];
	}
	return span;
}

bool sbpf_analyse_loop(const struct sbpf_program *program, struct loop *loop, u32 head)
{
	u32 i;

	loop->head = head;
	if (!find_members(program, loop) || !find_steps(program, loop))
		return false;
	loop->span_count = 0;
	loop->test.pc = U32_MAX;
	for (i = 0; i < loop->count; i++) {
		const struct bpf_insn *insn = &program->insns[loop->members[i]];

		loop->span_of[i] = NO_SPAN;
		if (sbpf_is_access(insn))
			loop->span_of[i] = find_span(loop, insn, &loop->before[i].of[sbpf_base(insn)]);
		else if (sbpf_is_jump(insn))
			find_test(program, loop, i);
	}
	for (i = 0; i < SBPF_REGS; i++)
		loop->rebased[i] = find_rebased(program, loop, i);
	return true;
}

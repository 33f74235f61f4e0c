// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Emits a checked program as one function: prologue, exits, budget accounting, and calls lowered to jumps. */
#include "emit.h"

#define IN_RUN(member)	offsetof(struct sbpf_run, member)
#define MAX_HOISTED	128	/* loops that are looked at */

_Static_assert(8 * SLOTS <= SBPF_OWN_STACK, "the real frame is too small");

void sbpf_put(struct emitter *e, u8 code, u8 dst, u8 src, s16 off, s32 imm)
{
	e->full |= e->used[HOT] + e->used[COLD] == SBPF_MAX_CODE;
	if (e->full)
		return;
	e->jumps_to[e->section][e->used[e->section]] = 0;
	e->code[e->section][e->used[e->section]++] = (struct bpf_insn){ code, dst, src, off, imm };
}

void sbpf_put_jump(struct emitter *e, u8 code, u8 dst, u8 src, s32 imm, u32 label)
{
	sbpf_put(e, code, dst, src, 0, imm);
	if (!e->full)
		e->jumps_to[e->section][e->used[e->section] - 1] = 1 + label;
}

/* Emit code that charges one unit of the budget, and jumps to the label. */
static void pay(struct emitter *e, u32 label)
{
	get(e, AX, FUEL);
	op_imm(e, BPF_SUB, AX, 1);
	set(e, FUEL, AX);
	if_imm(e, BPF_JSGE, AX, 0, label);

	keep(e, 6, false);
	get(e, 1, RUN);
	sbpf_put(e, BPF_JMP | BPF_CALL, 0, 0, 0, SBPF_REFUEL);
	set(e, FUEL, 0);
	keep(e, 6, true);
	get(e, AX, FUEL);
	if_imm(e, BPF_JSGE, AX, 0, label);
	op_imm(e, BPF_MOV, AX, e->pc);
	go(e, e->failed);
}

static bool costs(const struct emitter *e, enum sbpf_edge edge)
{
	return e->checks > SBPF_UNCHECKED && e->program->marks[e->pc] & SBPF_BACK(edge);
}

void sbpf_follow(struct emitter *e, enum sbpf_edge edge)
{
	u32 to = sbpf_successor(e->program, e->pc, edge);

	costs(e, edge) ? pay(e, again(e, to)) : go(e, to);
}

static void add_to_slot(struct emitter *e, u32 slot, s32 amount)
{
	get(e, AX, slot);
	op_imm(e, BPF_ADD, AX, amount);
	set(e, slot, AX);
}

static void move_frame(struct emitter *e, int frames)
{
	u32 order;

	add_to_slot(e, SEEN_FP, frames * SBPF_FRAME);
	add_to_slot(e, REAL_FP, frames * SBPF_FRAME);
	for (order = 0; order < 4; order++)
		add_to_slot(e, LIMIT + 4 * LAKEML_SBPF_STACK + order, frames * SBPF_FRAME);
	/* The helper that translates addresses reads the stack's size from the run. */
	if (e->checks == SBPF_BY_HELPER) {
		get(e, AX, RUN);
		get(e, 6, LIMIT + 4 * LAKEML_SBPF_STACK);
		store_word(e, AX, IN_RUN(limits[LAKEML_SBPF_STACK][0]), 6);
	}
}

static void fail_with(struct emitter *e, int error)
{
	get(e, 1, RUN);
	store_word(e, 1, IN_RUN(pc), AX);
	if (error)
		sbpf_put(e, BPF_ST | BPF_MEM | BPF_DW, 1, 0, IN_RUN(error), error);
	op_imm(e, BPF_MOV, 0, 0);
	sbpf_put(e, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

/* Emit the save or restore of r6 to r9, in the call record that AX points at. */
static void keep_callers(struct emitter *e, bool restore)
{
	u32 i;

	for (i = 0; i < 4; i++)
		restore ? load_word(e, 6 + i, AX, 8 * i) : store_word(e, AX, 8 * i, 6 + i);
}

static void call(struct emitter *e)
{
	u32 paid = new_label(e), too_deep = new_label(e), zero = new_label(e), i;

	if (e->checks > SBPF_UNCHECKED)
		pay(e, paid);
	place(e, paid);
	get(e, AX, LIMIT + 4 * LAKEML_SBPF_STACK);
	if_imm(e, BPF_JGE, AX, SBPF_STACK, too_deep);
	get(e, AX, CALLS);
	keep_callers(e, false);
	sbpf_put(e, BPF_ST | BPF_MEM | BPF_DW, AX, 0, offsetof(struct sbpf_call, back), e->pc);

	move_frame(e, 1);
	get(e, 6, REAL_FP);
	op_reg(e, BPF_MOV, 7, 6);
	op_imm(e, BPF_SUB, 6, SBPF_FRAME);
	op_imm(e, BPF_MOV, 8, 0);
	place(e, zero);
	for (i = 0; i < 8; i++)
		store_word(e, 6, 8 * i, 8);
	op_imm(e, BPF_ADD, 6, 64);
	if_reg(e, BPF_JNE, 6, 7, zero);

	get(e, AX, CALLS);
	keep_callers(e, true);
	add_to_slot(e, CALLS, sizeof(struct sbpf_call));
	go(e, sbpf_successor(e->program, e->pc, SBPF_CALLED));

	e->section = COLD;
	place(e, too_deep);
	op_imm(e, BPF_MOV, AX, e->pc);
	fail_with(e, -ELOOP);
	e->section = HOT;
}

static bool is_call(const struct sbpf_program *program, u32 pc)
{
	return program->marks[pc] & SBPF_REACHED && program->insns[pc].code == (BPF_JMP | BPF_CALL);
}

/* BPF has no indirect jump, so a return looks for its call among all of them. */
static void leave(struct emitter *e)
{
	u32 finished = new_label(e);

	place(e, e->returning);
	get(e, AX, LIMIT + 4 * LAKEML_SBPF_STACK);
	if_imm(e, BPF_JEQ, AX, SBPF_FRAME, finished);
	move_frame(e, -1);
	add_to_slot(e, CALLS, -(s32)sizeof(struct sbpf_call));
	keep_callers(e, true);
	load_word(e, AX, AX, offsetof(struct sbpf_call, back));
	for (e->pc = 0; e->pc < e->program->count; e->pc++) {
		if (is_call(e->program, e->pc)) {
			u32 other = new_label(e);

			if_imm(e, BPF_JNE, AX, e->pc, other);
			sbpf_follow(e, SBPF_NEXT);
			place(e, other);
		}
	}
	place(e, finished);
	get(e, 1, RUN);
	store_word(e, 1, IN_RUN(r0), 0);
	get(e, 0, FUEL);
	store_word(e, 1, IN_RUN(fuel), 0);
	sbpf_put(e, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);

	place(e, e->failed);
	fail_with(e, 0);
	place(e, e->out_of_bounds);
	fail_with(e, -ERANGE);
}

static void enter(struct emitter *e)
{
	bool real = e->checks < SBPF_BY_HELPER;
	u32 i;

	set(e, RUN, 1);
	for (i = 0; i < SBPF_REGIONS; i++) {
		load_word(e, 0, 1, IN_RUN(base) + 8 * i);
		set(e, BASE + i, 0);
	}
	for (i = 0; i < 4 * SBPF_REGIONS; i++) {
		load_word(e, 0, 1, IN_RUN(limits) + 8 * i);
		set(e, LIMIT + i, 0);
	}
	op_reg(e, BPF_MOV, 0, 1);
	op_imm(e, BPF_ADD, 0, IN_RUN(calls));
	set(e, CALLS, 0);
	get(e, 0, BASE + LAKEML_SBPF_STACK);
	op_imm(e, BPF_ADD, 0, SBPF_FRAME);
	set(e, REAL_FP, 0);
	if (!real)
		op_imm(e, BPF_MOV, 0, LAKEML_SBPF_ADDRESS(LAKEML_SBPF_STACK) + SBPF_FRAME);
	set(e, SEEN_FP, 0);

	load_word(e, 3, 1, IN_RUN(args[2]));
	load_word(e, 2, 1, real ? IN_RUN(base[LAKEML_SBPF_INPUT]) : IN_RUN(args[1]));
	load_word(e, 1, 1, real ? IN_RUN(base[LAKEML_SBPF_OUTPUT]) : IN_RUN(args[0]));
	for (i = 0; i < SBPF_FP; i++)
		if (i < 1 || i > 3)
			op_imm(e, BPF_MOV, i, 0);
	set(e, FUEL, 0);
	go(e, e->program->image->entry);
}

static void jump(struct emitter *e, u8 op)
{
	u32 not_taken = new_label(e);

	if (op == BPF_EXIT) {
		go(e, e->returning);
	} else if (op == BPF_JA) {
		sbpf_follow(e, SBPF_TAKEN);
	} else if (costs(e, SBPF_TAKEN)) {
		sbpf_branch(e, true, not_taken);
		sbpf_follow(e, SBPF_TAKEN);
	} else {
		sbpf_branch(e, false, sbpf_successor(e->program, e->pc, SBPF_TAKEN));
	}
	place(e, not_taken);
}

static void copy_program(struct emitter *e)
{
	const struct sbpf_program *program = e->program;

	for (e->pc = 0; e->pc < program->count && !e->full; e->pc++) {
		const struct bpf_insn *insn = &program->insns[e->pc];

		if (!(program->marks[e->pc] & SBPF_REACHED))
			continue;
		place(e, e->pc);
		place(e, again(e, e->pc));
		if (is_call(program, e->pc)) {
			call(e);
			continue;
		}
		sbpf_is_jump(insn) ? jump(e, BPF_OP(insn->code)) : sbpf_lower(e, NO_SPAN, false);
		if (costs(e, SBPF_NEXT))
			sbpf_follow(e, SBPF_NEXT);
	}
}

/* A loop that would not fit a second time keeps its checks. */
static void hoist_loops(struct emitter *e)
{
	u32 head, tried = 0;

	for (head = 0; head < e->program->count && tried < MAX_HOISTED; head++) {
		u32 hot = e->used[HOT], cold = e->used[COLD], labels = e->labels;

		if (!(e->program->marks[head] & SBPF_HEAD))
			continue;
		tried++;
		if (!sbpf_analyse_loop(e->program, &e->loop, head))
			continue;
		sbpf_hoist(e);
		if (e->full) {
			e->used[HOT] = hot;
			e->used[COLD] = cold;
			e->labels = labels;
			e->full = false;
		} else {
			e->places[again(e, head)].at = hot;
		}
	}
}

/* The cold code follows the hot. */
static u32 join(struct emitter *e)
{
	u32 hot = e->used[HOT], count = hot + e->used[COLD], i;

	memcpy(e->code[HOT] + hot, e->code[COLD], e->used[COLD] * sizeof(struct bpf_insn));
	for (i = 0; i < count; i++) {
		u32 label = i < hot ? e->jumps_to[HOT][i] : e->jumps_to[COLD][i - hot];

		if (label--)
			e->code[HOT][i].off = e->places[label].at + e->places[label].section * hot - i - 1;
	}
	return count;
}

size_t sbpf_workspace(void)
{
	return sizeof(struct emitter);
}

int sbpf_instrument(const struct sbpf_program *program, enum sbpf_checks checks, void *workspace,
		    const struct bpf_insn **code, struct sbpf_refusal *refusal)
{
	struct emitter *e = workspace;

	e->program = program;
	e->checks = checks;
	e->labels = 2 * program->count;
	e->failed = new_label(e);
	e->out_of_bounds = new_label(e);
	e->returning = new_label(e);
	sbpf_guess_regions(e);
	enter(e);
	leave(e);
	copy_program(e);
	if (e->full) {
		*refusal = (struct sbpf_refusal){ "with its checks, the program has passed 32,767 instructions here",
						  e->pc ? e->pc - 1 : 0 };
		return -ENOEXEC;
	}
	if (checks == SBPF_CHECKED)
		hoist_loops(e);
	*code = e->code[HOT];
	return join(e);
}

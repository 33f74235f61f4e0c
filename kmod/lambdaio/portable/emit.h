/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the instrumenter's parts share. The program's r0 to r9 stay in their registers, and all else
 * lives in the real frame. Blinding of constants uses AX too, so while AX holds a value, nothing
 * but an instruction on AX may have an immediate.
 */
#ifndef LAKEML_SBPF_EMIT_H
#define LAKEML_SBPF_EMIT_H

#include "sbpf.h"

#define AX		SBPF_AX
#define MAX_LOOP	256	/* instructions in a loop whose checks are hoisted */
#define MAX_SPANS	6
#define NO_SPAN		MAX_SPANS
#define MAX_LABELS	(2 * LAKEML_SBPF_MAX_COUNT + SBPF_MAX_CODE)

/* The words of the real frame. */
enum slot {
	RUN,
	FUEL,
	SEEN_FP,		/* r10, as the program sees it */
	REAL_FP,		/* the real address of SEEN_FP */
	CALLS,			/* the next free struct sbpf_call */
	STOP,			/* in a hoisted loop, the value of its counter that ends it */
	BORROWED,
	SAVED = BORROWED + 2,
	DELTA = SAVED + 6,	/* in a hoisted loop, from each span's addresses to the real ones */
	BASE = DELTA + MAX_SPANS,
	LIMIT = BASE + SBPF_REGIONS,
	SLOTS = LIMIT + 4 * SBPF_REGIONS,
};

enum section { HOT, COLD };

/* A register's value, as a sum of multiples of the registers at the start of the iteration. */
struct term {
	u64 times[SBPF_REGS];
	u64 plus;
	bool known;
};

struct terms {
	struct term of[SBPF_REGS];
	bool reached;
};

/* Accesses that move together from one iteration to the next. */
struct span {
	struct term first;	/* the lowest byte */
	s64 size;
	s64 stride;
	bool write;
};

struct loop {
	u32 head;
	u32 count;
	u16 members[MAX_LOOP];	/* each after all that lead to it */
	u16 place[LAKEML_SBPF_MAX_COUNT];	/* of an instruction: 1 + its index there, or 0 */
	bool returns[LAKEML_SBPF_MAX_COUNT];	/* whether the head can be reached from it */
	struct terms before[MAX_LOOP], after, next;
	s64 step[SBPF_REGS];
	u16 steady;		/* the registers that change by their step in each iteration */
	struct span spans[MAX_SPANS];
	u32 span_count;
	u8 span_of[MAX_LOOP];
	u8 rebased[SBPF_REGS];	/* the span whose real addresses a register holds in the loop */
	u32 counter;
	/* A test whose outcome stays the same while low < high. Each iteration narrows that gap by gain. */
	struct { u32 pc; enum sbpf_edge edge; struct term low, high; s64 gain; u8 unless; } test;
};

struct emitter {
	const struct sbpf_program *program;
	enum sbpf_checks checks;
	u32 pc;
	enum section section;
	bool full;
	u32 used[2];
	struct bpf_insn code[2][SBPF_MAX_CODE];
	u16 jumps_to[2][SBPF_MAX_CODE];		/* 1 + a label, or 0 */
	struct { u16 at; u8 section; } places[MAX_LABELS];
	u32 labels;
	u32 failed, out_of_bounds, returning;
	u8 regions[LAKEML_SBPF_MAX_COUNT][SBPF_REGS];	/* 1 + where each register probably points, or 0 */
	struct loop loop;
};

/* Label pc is that instruction. This one is where a back edge to it leads, once it is paid for. */
static inline u32 again(const struct emitter *e, u32 pc)
{
	return e->program->count + pc;
}

static inline u32 new_label(struct emitter *e)
{
	e->full |= e->labels == MAX_LABELS - 1;
	return e->full ? MAX_LABELS - 1 : e->labels++;
}

static inline void place(struct emitter *e, u32 label)
{
	e->places[label].at = e->used[e->section];
	e->places[label].section = e->section;
}

void sbpf_put(struct emitter *e, u8 code, u8 dst, u8 src, s16 off, s32 imm);
void sbpf_put_jump(struct emitter *e, u8 code, u8 dst, u8 src, s32 imm, u32 label);

static inline void op_reg(struct emitter *e, u8 op, u8 dst, u8 src)
{
	sbpf_put(e, BPF_ALU64 | BPF_X | op, dst, src, 0, 0);
}

static inline void op_imm(struct emitter *e, u8 op, u8 dst, s32 imm)
{
	sbpf_put(e, BPF_ALU64 | BPF_K | op, dst, 0, 0, imm);
}

static inline void load_wide(struct emitter *e, u8 dst, u64 value)
{
	sbpf_put(e, SBPF_LDDW, dst, 0, 0, value);
	sbpf_put(e, 0, 0, 0, 0, value >> 32);
}

static inline void load_word(struct emitter *e, u8 dst, u8 base, s16 off)
{
	sbpf_put(e, BPF_LDX | BPF_MEM | BPF_DW, dst, base, off, 0);
}

static inline void store_word(struct emitter *e, u8 base, s16 off, u8 src)
{
	sbpf_put(e, BPF_STX | BPF_MEM | BPF_DW, base, src, off, 0);
}

static inline void get(struct emitter *e, u8 dst, u32 slot)
{
	load_word(e, dst, SBPF_FP, -8 * (slot + 1));
}

static inline void set(struct emitter *e, u32 slot, u8 src)
{
	store_word(e, SBPF_FP, -8 * (slot + 1), src);
}

static inline void go(struct emitter *e, u32 label)
{
	sbpf_put_jump(e, BPF_JMP | BPF_JA, 0, 0, 0, label);
}

static inline void if_reg(struct emitter *e, u8 op, u8 dst, u8 src, u32 label)
{
	sbpf_put_jump(e, BPF_JMP | BPF_X | op, dst, src, 0, label);
}

static inline void if_imm(struct emitter *e, u8 op, u8 dst, s32 imm, u32 label)
{
	sbpf_put_jump(e, BPF_JMP | BPF_K | op, dst, 0, imm, label);
}

/* Save, or restore, the registers from r0 to below count. */
static inline void keep(struct emitter *e, u32 count, bool restore)
{
	u32 reg;

	for (reg = 0; reg < count; reg++)
		restore ? get(e, reg, SAVED + reg) : set(e, SAVED + reg, reg);
}

/* Save and return a scratch register that is not in the mask. Restore it with get(). */
static inline u8 borrow(struct emitter *e, u32 slot, u32 mask)
{
	u8 reg = __builtin_ctz(~(mask | 1));

	set(e, slot, reg);
	return reg;
}

/* The regions in the order in which to try them. */
static inline u32 nth_region(u32 likely, u32 n, bool write)
{
	return (likely + n) % (write ? SBPF_WRITABLE : SBPF_REGIONS);
}

static inline bool in_own_frame(const struct bpf_insn *insn)
{
	return sbpf_base(insn) == SBPF_FP && insn->off >= -SBPF_FRAME && insn->off <= -(1 << sbpf_order(insn));
}

/* These functions work on the instruction at e->pc. */
void sbpf_lower(struct emitter *e, u32 span, bool rebased);	/* for any instruction but a jump */
void sbpf_branch(struct emitter *e, bool inverted, u32 label);
void sbpf_follow(struct emitter *e, enum sbpf_edge edge);	/* go on in the checked code */
void sbpf_access(struct emitter *e, u32 span, bool rebased);

void sbpf_guess_regions(struct emitter *e);
bool sbpf_analyse_loop(const struct sbpf_program *program, struct loop *loop, u32 head);
void sbpf_hoist(struct emitter *e);

/* Whether an edge of a member stays in the loop. */
static inline bool sbpf_stays(const struct sbpf_program *program, const struct loop *loop, u32 pc,
			      enum sbpf_edge edge)
{
	s64 to = sbpf_successor(program, pc, edge);

	return to != SBPF_NOWHERE && loop->place[to];
}

/* The terms after a member, in loop->after. */
void sbpf_step_terms(const struct sbpf_program *program, struct loop *loop, u32 pc);

#endif

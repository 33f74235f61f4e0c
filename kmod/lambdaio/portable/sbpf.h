/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* sBPF: BPF programs whose accesses and loops are checked while they run. */
#ifndef LAKEML_SBPF_H
#define LAKEML_SBPF_H

#include "../../portable/port.h"
#include "../../uapi/lakeml_lambda.h"

#include <linux/bpf.h>

/* The JIT's spare register. Its number differs between kernels, and lakeml's own JIT has it after r10. */
#ifdef __KERNEL__
#include <linux/filter.h>
#define SBPF_AX		BPF_REG_AX
#else
#define SBPF_AX		SBPF_REGS
#endif

#define SBPF_MEMSX	0x80	/* older headers lack it */
#define SBPF_LDDW	(BPF_LD | BPF_IMM | BPF_DW)
#define SBPF_REGS	11	/* those that a program may name, which excludes AX */
#define SBPF_FP		10
#define SBPF_REGIONS	4
#define SBPF_WRITABLE	2	/* regions with a lower number are writable */
#define SBPF_FRAME	512
#define SBPF_DEPTH	8
#define SBPF_STACK	(SBPF_DEPTH * SBPF_FRAME)
#define SBPF_MAX_CODE	32767	/* instrumented; a jump's range on older kernels */
#define SBPF_OWN_STACK	336	/* the bytes of real stack that instrumented code uses */

_Static_assert(SBPF_FP == BPF_REG_10, "the frame pointer is not r10");
_Static_assert(SBPF_AX >= SBPF_REGS && SBPF_AX < 16, "AX must be no program's register, and fit in four bits");

enum sbpf_edge { SBPF_NEXT, SBPF_TAKEN, SBPF_CALLED };

/* An instruction's flags. Every cycle has an edge that is marked as a back edge. */
#define SBPF_BACK(edge)	(1 << (edge))
#define SBPF_HEAD	0x08	/* a back edge leads here */
#define SBPF_REACHED	0x10
#define SBPF_SECOND	0x20	/* the second half of a 64-bit load */
#define SBPF_OPEN	0x40	/* on the search's path */

struct sbpf_program {
	const struct lakeml_sbpf_image *image;
	const struct bpf_insn *insns;
	const u8 *data;
	u32 count;
	u32 reached;
	u8 marks[LAKEML_SBPF_MAX_COUNT];
	u16 order[LAKEML_SBPF_MAX_COUNT];	/* the reached instructions, in postorder */
	struct { u16 pc, edge; } path[LAKEML_SBPF_MAX_COUNT];
};

struct sbpf_refusal {
	const char *why;
	u32 pc;			/* U32_MAX if no one instruction is at fault */
};

struct sbpf_call {
	u64 saved[4];
	u64 back;
};

/* Frames follow each other upwards, so the stack's valid part always starts at its base. */
struct sbpf_run {
	u64 args[3];
	u8 *base[SBPF_REGIONS];
	u64 limits[SBPF_REGIONS][4];	/* the offsets that hold 1, 2, 4 and 8 bytes are below these */
	struct sbpf_call calls[SBPF_DEPTH - 1];
	u64 budget;
	u64 left;			/* the remaining budget, not counting fuel */
	s64 fuel;			/* what instrumented code may spend before it asks for more */
	u64 slice;
	bool (*relax)(void *context);	/* between slices; false ends the run */
	void *context;
	u64 r0;
	u64 pc;				/* where it failed */
	s64 error;			/* ERANGE, ETIME, ELOOP or EINTR, negated */
};

/* What instrumented code checks. Only a benchmark asks for less than SBPF_CHECKED. */
enum sbpf_checks { SBPF_UNCHECKED, SBPF_LOOPS_ONLY, SBPF_BY_HELPER, SBPF_IN_PLACE, SBPF_CHECKED };

/* The imm of a call in instrumented code. The host points it at the function. */
enum sbpf_helper { SBPF_REFUEL, SBPF_TRANSLATE };

/* The image must outlive the program, which must be zeroed. Returns 0 or -ENOEXEC. */
int sbpf_check(struct sbpf_program *program, const void *image, size_t size, struct sbpf_refusal *refusal);

/*
 * Gives code that takes a struct sbpf_run, uses only instructions that Linux 6.1 knows and can
 * neither divide by zero nor leave its regions. It lies in the workspace, which must be zeroed.
 * Returns its length, or -ENOEXEC.
 */
size_t sbpf_workspace(void);
int sbpf_instrument(const struct sbpf_program *program, enum sbpf_checks checks, void *workspace,
		    const struct bpf_insn **code, struct sbpf_refusal *refusal);

/* Set up a call of compute(output, input, in_size). The stack has SBPF_STACK bytes. Set relax afterwards. */
void sbpf_prepare(struct sbpf_run *run, const struct sbpf_program *program, u8 *stack, void *output,
		  size_t out_size, const void *input, size_t in_size);
void sbpf_interpret(const struct sbpf_program *program, struct sbpf_run *run);
s64 sbpf_refuel(struct sbpf_run *run);
/* Translate an address. Returns NULL unless the whole access lies in one region that allows it. */
u8 *sbpf_translate(struct sbpf_run *run, u64 address, u64 bytes, bool write);
const char *sbpf_reason(int error);

static inline u64 sbpf_spent(const struct sbpf_run *run)
{
	return run->budget - run->left - run->fuel;
}

/* The base-2 logarithm of an access's width. */
static inline u32 sbpf_order(const struct bpf_insn *insn)
{
	static const u8 orders[] = { 2, 1, 0, 3 };

	return orders[BPF_SIZE(insn->code) >> 3];
}

static inline bool sbpf_is_jump(const struct bpf_insn *insn)
{
	return BPF_CLASS(insn->code) == BPF_JMP || BPF_CLASS(insn->code) == BPF_JMP32;
}

static inline bool sbpf_is_store(const struct bpf_insn *insn)
{
	return BPF_CLASS(insn->code) == BPF_ST || BPF_CLASS(insn->code) == BPF_STX;
}

static inline bool sbpf_is_access(const struct bpf_insn *insn)
{
	return sbpf_is_store(insn) || BPF_CLASS(insn->code) == BPF_LDX;
}

/* The register that holds an access's address. */
static inline u32 sbpf_base(const struct bpf_insn *insn)
{
	return sbpf_is_store(insn) ? insn->dst_reg : insn->src_reg;
}

static inline u64 sbpf_wide(const struct bpf_insn *insn)
{
	return (u32)insn[0].imm | (u64)insn[1].imm << 32;
}

#define SBPF_NOWHERE	(-(1LL << 40))

/* Where an edge from pc leads. A call also has the edge to where it returns. */
static inline s64 sbpf_successor(const struct sbpf_program *program, u32 pc, enum sbpf_edge edge)
{
	const struct bpf_insn *insn = &program->insns[pc];
	u8 op = BPF_OP(insn->code);

	if (!sbpf_is_jump(insn))
		return edge == SBPF_NEXT ? (s64)pc + 1 + (insn->code == SBPF_LDDW) : SBPF_NOWHERE;
	if (edge == SBPF_CALLED)
		return op == BPF_CALL ? (s64)pc + 1 + insn->imm : SBPF_NOWHERE;
	if (op == BPF_EXIT || op == (edge == SBPF_NEXT ? BPF_JA : BPF_CALL))
		return SBPF_NOWHERE;
	if (edge == SBPF_NEXT)
		return pc + 1;
	return (s64)pc + 1 + (insn->code == (BPF_JMP32 | BPF_JA) ? insn->imm : insn->off);
}

#endif

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The reference interpreter for checked programs. It is for little-endian hosts. */
#include "sbpf.h"

static s64 extend(u64 value, u32 bits)
{
	return (s64)(value << (64 - bits)) >> (64 - bits);
}

static u64 cut(u64 value, u32 bits)
{
	return value << (64 - bits) >> (64 - bits);
}

static u64 divide(bool remainder, bool is_signed, u64 a, u64 b, u32 bits)
{
	s64 x = extend(a, bits), y = extend(b, bits);

	if (!b)
		return remainder ? a : 0;
	if (!is_signed)
		return remainder ? a % b : a / b;
	if (y == -1)
		return remainder ? 0 : -a;
	return remainder ? x % y : x / y;
}

/* The operands have been truncated to the instruction's width. */
static u64 calculate(u8 op, s16 off, u64 a, u64 b, u32 bits)
{
	switch (op) {
	case BPF_ADD: return a + b;
	case BPF_SUB: return a - b;
	case BPF_MUL: return a * b;
	case BPF_OR: return a | b;
	case BPF_AND: return a & b;
	case BPF_XOR: return a ^ b;
	case BPF_LSH: return a << (b % bits);
	case BPF_RSH: return a >> (b % bits);
	case BPF_ARSH: return extend(a, bits) >> (b % bits);
	case BPF_NEG: return -a;
	case BPF_MOV: return off ? (u64)extend(b, off) : b;
	default: return divide(op == BPF_MOD, off, a, b, bits);
	}
}

static bool holds(u8 op, u64 a, u64 b, u32 bits)
{
	s64 x = extend(a, bits), y = extend(b, bits);

	switch (op) {
	case BPF_JEQ: return a == b;
	case BPF_JNE: return a != b;
	case BPF_JSET: return a & b;
	case BPF_JGT: return a > b;
	case BPF_JGE: return a >= b;
	case BPF_JLT: return a < b;
	case BPF_JLE: return a <= b;
	case BPF_JSGT: return x > y;
	case BPF_JSGE: return x >= y;
	case BPF_JSLT: return x < y;
	case BPF_JSLE: return x <= y;
	default: return true;
	}
}

static bool transfer(struct sbpf_run *run, const struct bpf_insn *insn, u64 *reg)
{
	u32 bytes = 1 << sbpf_order(insn), bits = 8 * bytes;
	u8 *at = sbpf_translate(run, reg[sbpf_base(insn)] + insn->off, bytes, sbpf_is_store(insn));
	u64 old = 0, value = BPF_CLASS(insn->code) == BPF_ST ? (u64)insn->imm : reg[insn->src_reg];

	if (!at)
		return false;
	memcpy(&old, at, bytes);
	if (!sbpf_is_store(insn)) {
		reg[insn->dst_reg] = BPF_MODE(insn->code) == SBPF_MEMSX ? (u64)extend(old, bits) : old;
		return true;
	}
	if (BPF_MODE(insn->code) == BPF_ATOMIC && insn->imm == BPF_CMPXCHG) {
		value = old == cut(reg[0], bits) ? value : old;
		reg[0] = old;
	} else if (BPF_MODE(insn->code) == BPF_ATOMIC) {
		if (insn->imm != BPF_XCHG)
			value = calculate(insn->imm & ~BPF_FETCH, 0, old, value, bits);
		if (insn->imm & BPF_FETCH)
			reg[insn->src_reg] = old;
	}
	memcpy(at, &value, bytes);
	return true;
}

static u64 swap_bytes(const struct bpf_insn *insn, u64 value)
{
	if (insn->code == (BPF_ALU | BPF_END | BPF_TO_LE))
		return cut(value, insn->imm);
	return __builtin_bswap64(value) >> (64 - insn->imm);
}

static bool pay(struct sbpf_run *run)
{
	if (--run->fuel < 0)
		run->fuel = sbpf_refuel(run);
	return run->fuel >= 0;
}

static void move_frame(struct sbpf_run *run, u64 *reg, int by)
{
	reg[SBPF_FP] += by;
	run->limits[LAKEML_SBPF_STACK][0] += by;
}

void sbpf_interpret(const struct sbpf_program *program, struct sbpf_run *run)
{
	u64 reg[SBPF_REGS] = { 0, run->args[0], run->args[1], run->args[2] };
	u32 pc = program->image->entry, depth = 0;

	reg[SBPF_FP] = LAKEML_SBPF_ADDRESS(LAKEML_SBPF_STACK) + SBPF_FRAME;
	for (;;) {
		const struct bpf_insn *insn = &program->insns[pc];
		u8 class = BPF_CLASS(insn->code), op = BPF_OP(insn->code);
		u32 bits = class == BPF_ALU || class == BPF_JMP32 ? 32 : 64;
		u64 *dst = &reg[insn->dst_reg], a = cut(*dst, bits);
		u64 b = cut(BPF_SRC(insn->code) == BPF_X ? reg[insn->src_reg] : (u64)insn->imm, bits);
		enum sbpf_edge edge = SBPF_NEXT;

		run->pc = pc;
		if (class == BPF_LD) {
			*dst = sbpf_wide(insn);
		} else if (sbpf_is_access(insn)) {
			if (!transfer(run, insn, reg)) {
				run->error = -ERANGE;
				return;
			}
		} else if (!sbpf_is_jump(insn)) {
			*dst = op == BPF_END ? swap_bytes(insn, *dst) : cut(calculate(op, insn->off, a, b, bits), bits);
		} else if (op == BPF_CALL) {
			if (!pay(run))
				return;
			if (depth == SBPF_DEPTH - 1) {
				run->error = -ELOOP;
				return;
			}
			memcpy(run->calls[depth].saved, &reg[6], sizeof(run->calls[depth].saved));
			run->calls[depth++].back = pc;
			move_frame(run, reg, SBPF_FRAME);
			memset(run->base[LAKEML_SBPF_STACK] + depth * SBPF_FRAME, 0, SBPF_FRAME);
			edge = SBPF_CALLED;
		} else if (op == BPF_EXIT) {
			if (!depth) {
				run->r0 = reg[0];
				return;
			}
			run->pc = pc = run->calls[--depth].back;
			memcpy(&reg[6], run->calls[depth].saved, sizeof(run->calls[depth].saved));
			move_frame(run, reg, -SBPF_FRAME);
		} else if (holds(op, a, b, bits)) {
			edge = SBPF_TAKEN;
		}
		if (program->marks[pc] & SBPF_BACK(edge) && !pay(run))
			return;
		pc = sbpf_successor(program, pc, edge);
	}
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Checks that an image holds valid RFC 9669 instructions, and finds its back edges. */
#include "sbpf.h"

static const char unknown[] = "the opcode is unknown";
static const char unused[] = "a field that this opcode does not use is not zero";
static const char read_only[] = "it writes to r10, which is read-only";

static bool has_stray_operand(const struct bpf_insn *insn)
{
	return BPF_SRC(insn->code) == BPF_X ? insn->imm : insn->src_reg;
}

static const char *check_arithmetic(const struct bpf_insn *insn)
{
	bool wide = BPF_CLASS(insn->code) == BPF_ALU64, by_register = BPF_SRC(insn->code) == BPF_X;
	u8 op = BPF_OP(insn->code);

	if (op > BPF_END || (by_register && (op == BPF_NEG || (op == BPF_END && wide))))
		return unknown;
	if (insn->dst_reg == SBPF_FP)
		return read_only;
	if (op == BPF_END && insn->imm != 16 && insn->imm != 32 && insn->imm != 64)
		return "a byte swap takes 16, 32 or 64 bits";
	if (op == BPF_END ? insn->src_reg : has_stray_operand(insn) || (op == BPF_NEG && insn->imm))
		return unused;
	if (!insn->off || ((op == BPF_DIV || op == BPF_MOD) && insn->off == 1))
		return NULL;
	if (op == BPF_MOV && by_register && (insn->off == 8 || insn->off == 16 || (wide && insn->off == 32)))
		return NULL;
	return "the offset is not one that this opcode takes";
}

static const char *check_jump(const struct bpf_insn *insn)
{
	bool wide = BPF_CLASS(insn->code) == BPF_JMP, by_register = BPF_SRC(insn->code) == BPF_X;

	switch (BPF_OP(insn->code)) {
	case BPF_CALL:
		if (!wide)
			return unknown;
		if (by_register || insn->src_reg != BPF_PSEUDO_CALL)
			return "it calls a helper function or through a register, and only local calls are allowed";
		return insn->dst_reg || insn->off ? unused : NULL;
	case BPF_EXIT:
		if (!wide || by_register)
			return unknown;
		return insn->dst_reg || insn->src_reg || insn->off || insn->imm ? unused : NULL;
	case BPF_JA:
		if (by_register)
			return unknown;
		return insn->dst_reg || insn->src_reg || (wide ? insn->imm : insn->off) ? unused : NULL;
	default:
		if (BPF_OP(insn->code) > BPF_JSLE)
			return unknown;
		return has_stray_operand(insn) ? unused : NULL;
	}
}

static const char *check_atomic(const struct bpf_insn *insn)
{
	s32 op = insn->imm & ~BPF_FETCH;

	if (sbpf_order(insn) < 2)
		return unknown;
	if (insn->imm == BPF_CMPXCHG)
		return NULL;
	if (op != BPF_ADD && op != BPF_OR && op != BPF_AND && op != BPF_XOR && insn->imm != BPF_XCHG)
		return "the atomic operation is unknown";
	return insn->imm & BPF_FETCH && insn->src_reg == SBPF_FP ? read_only : NULL;
}

static const char *check_wide_load(const struct bpf_insn *insn, bool last)
{
	u8 mode = BPF_MODE(insn->code);

	if ((mode == BPF_ABS || mode == BPF_IND) && sbpf_order(insn) < 3)
		return "it is a legacy packet access, and there is no packet";
	if (insn->code != SBPF_LDDW)
		return unknown;
	if (insn->src_reg)
		return "it loads the address of a map, a variable or code, and there are none";
	if (last || insn[1].code || insn[1].dst_reg || insn[1].src_reg || insn[1].off)
		return "the 64-bit load lacks its second half";
	return insn->off ? unused : insn->dst_reg == SBPF_FP ? read_only : NULL;
}

static const char *check_instruction(const struct bpf_insn *insn, bool last)
{
	u8 mode = BPF_MODE(insn->code);

	if (insn->dst_reg > SBPF_FP || insn->src_reg > SBPF_FP)
		return "it names a register above r10";
	switch (BPF_CLASS(insn->code)) {
	case BPF_LD:
		return check_wide_load(insn, last);
	case BPF_LDX:
		if (mode != BPF_MEM && (mode != SBPF_MEMSX || sbpf_order(insn) == 3))
			return unknown;
		return insn->imm ? unused : insn->dst_reg == SBPF_FP ? read_only : NULL;
	case BPF_ST:
	case BPF_STX:
		if (BPF_CLASS(insn->code) == BPF_STX && mode == BPF_ATOMIC)
			return check_atomic(insn);
		if (mode != BPF_MEM)
			return unknown;
		return (BPF_CLASS(insn->code) == BPF_ST ? insn->src_reg : insn->imm) ? unused : NULL;
	default:
		return sbpf_is_jump(insn) ? check_jump(insn) : check_arithmetic(insn);
	}
}

static const char *check_edges(const struct sbpf_program *program, u32 pc)
{
	enum sbpf_edge edge;

	for (edge = SBPF_NEXT; edge <= SBPF_CALLED; edge++) {
		s64 to = sbpf_successor(program, pc, edge);

		if (to == SBPF_NOWHERE)
			continue;
		if (to < 0 || to >= program->count)
			return edge == SBPF_NEXT ? "the program runs past its end" : "it jumps out of the program";
		if (program->marks[to] & SBPF_SECOND)
			return "it jumps into the middle of a 64-bit load";
	}
	return NULL;
}

/* Depth first: an edge to an instruction that is still on the path is a back edge. */
static void search(struct sbpf_program *program)
{
	u32 depth = 1;

	program->path[0].pc = program->image->entry;
	program->marks[program->image->entry] |= SBPF_REACHED | SBPF_OPEN;
	while (depth) {
		u32 pc = program->path[depth - 1].pc, edge = program->path[depth - 1].edge++;
		s64 to = edge <= SBPF_CALLED ? sbpf_successor(program, pc, edge) : SBPF_NOWHERE;

		if (edge > SBPF_CALLED) {
			program->marks[pc] &= ~SBPF_OPEN;
			program->order[program->reached++] = pc;
			depth--;
		} else if (to != SBPF_NOWHERE && !(program->marks[to] & SBPF_REACHED)) {
			program->marks[to] |= SBPF_REACHED | SBPF_OPEN;
			program->path[depth].pc = to;
			program->path[depth++].edge = SBPF_NEXT;
		} else if (to != SBPF_NOWHERE && program->marks[to] & SBPF_OPEN && edge != SBPF_CALLED) {
			program->marks[pc] |= SBPF_BACK(edge);
			program->marks[to] |= SBPF_HEAD;
		}
	}
}

static const char *check_image(const struct lakeml_sbpf_image *image, size_t size)
{
	if (size < sizeof(*image) || image->magic != LAKEML_SBPF_MAGIC)
		return "this is no sBPF image";
	if (image->version != LAKEML_SBPF_VERSION)
		return "the image's version is unknown: upgrade lakeml";
	if (!image->count || image->count > LAKEML_SBPF_MAX_COUNT)
		return "a program has from 1 to 8,192 instructions";
	if (image->data_size > LAKEML_SBPF_MAX_DATA)
		return "a program has up to 16 MiB of read-only data";
	if (size != sizeof(*image) + image->count * sizeof(struct bpf_insn) + image->data_size)
		return "the image's size is not what its header says";
	return image->entry < image->count ? NULL : "the entry is outside the program";
}

int sbpf_check(struct sbpf_program *program, const void *image, size_t size, struct sbpf_refusal *refusal)
{
	u32 pc;

	*refusal = (struct sbpf_refusal){ check_image(image, size), U32_MAX };
	if (refusal->why)
		return -ENOEXEC;
	program->image = image;
	program->count = program->image->count;
	program->insns = (const void *)(program->image + 1);
	program->data = (const void *)(program->insns + program->count);

	for (pc = 0; pc < program->count && !refusal->why; pc++) {
		*refusal = (struct sbpf_refusal){ check_instruction(&program->insns[pc], pc + 1 == program->count), pc };
		if (!refusal->why && program->insns[pc].code == SBPF_LDDW)
			program->marks[++pc] = SBPF_SECOND;
	}
	for (pc = 0; pc < program->count && !refusal->why; pc++)
		if (!(program->marks[pc] & SBPF_SECOND))
			*refusal = (struct sbpf_refusal){ check_edges(program, pc), pc };
	if (!refusal->why && program->marks[program->image->entry] & SBPF_SECOND)
		*refusal = (struct sbpf_refusal){ "the entry is in the middle of a 64-bit load", program->image->entry };
	if (refusal->why)
		return -ENOEXEC;
	search(program);
	return 0;
}

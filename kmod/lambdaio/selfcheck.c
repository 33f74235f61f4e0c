// SPDX-License-Identifier: GPL-2.0
/*
 * Known-answer programs for the kernel's JIT. sBPF relies on things that no kernel promises: that AX
 * is a register of its own, that aux->stack_depth reserves the frame, and that a helper can be called.
 *
 * The checks are ordered so that a wrong assumption does no harm. The first ones are raw BPF, and
 * each relies only on what those before it have shown. Instrumented programs come last, and their
 * out-of-bounds accesses aim at padding.
 */
#include <linux/filter.h>
#include <linux/slab.h>

#include "lambda.h"

#define AX		SBPF_AX
#define WORDS		4
#define MARK		0x5a17c0de

struct memory {
	u64 input[WORDS], after_input;
	u64 output, after_output;
};

static int run_raw(const struct bpf_insn *code, u32 count, void *context, u32 expected)
{
	struct bpf_prog *prog = lambda_jit(code, count);
	u32 result;

	if (IS_ERR(prog))
		return PTR_ERR(prog);
	result = lambda_call_jitted(prog, context);
	bpf_prog_free(prog);
	return result == expected ? 0 : -EINVAL;
}

/* This touches no memory. Each register adds its own bit to the sum, which reveals aliased registers. */
static int check_registers(struct memory *memory)
{
	struct bpf_insn code[2 * SBPF_REGS], *insn = code;
	u32 reg;

	for (reg = 0; reg < SBPF_FP; reg++)
		*insn++ = BPF_MOV64_IMM(reg, 1 << reg);
	*insn++ = BPF_MOV64_IMM(AX, 1 << SBPF_FP);
	for (reg = 1; reg < SBPF_FP; reg++)
		*insn++ = BPF_ALU64_REG(BPF_ADD, 0, reg);
	*insn++ = BPF_ALU64_REG(BPF_ADD, 0, AX);
	*insn = BPF_EXIT_INSN();
	return run_raw(code, ARRAY_SIZE(code), NULL, (2 << SBPF_FP) - 1);
}

/* If the JIT takes AX for a stack pointer, this reads a word of the stack and writes nothing. */
static int check_load(struct memory *memory)
{
	const struct bpf_insn code[] = {
		BPF_MOV64_REG(AX, 1),
		BPF_LDX_MEM(BPF_DW, 0, AX, 0),
		BPF_EXIT_INSN(),
	};

	return run_raw(code, ARRAY_SIZE(code), &memory->after_input, MARK);
}

static u64 frame_is_reserved(u64 frame_pointer)
{
	u64 depth = frame_pointer - (unsigned long)__builtin_frame_address(0);

	return depth >= SBPF_OWN_STACK && depth < THREAD_SIZE;
}

/* The frame is not written. The helper only measures how far below r10 the stack goes on. */
static int check_frame(struct memory *memory)
{
	const struct bpf_insn code[] = {
		BPF_MOV64_REG(1, SBPF_FP),
		BPF_EMIT_CALL(frame_is_reserved),
		BPF_EXIT_INSN(),
	};

	return run_raw(code, ARRAY_SIZE(code), NULL, true);
}

/* Check, instrument and run a program as a user's is, with r1 the output, r2 the input and r3 its size. */
static int run_checked(const struct bpf_insn *code, u32 count, struct memory *memory, int error, u64 r0)
{
	struct lakeml_lambda_request req = { .in_size = sizeof(memory->input), .out_size = sizeof(memory->output) };
	struct lakeml_sbpf_image *image = kzalloc(sizeof(*image) + count * sizeof(*code), GFP_KERNEL);
	struct lambda_program *program;
	int err;

	if (!image)
		return -ENOMEM;
	*image = (struct lakeml_sbpf_image){ LAKEML_SBPF_MAGIC, LAKEML_SBPF_VERSION, count, .budget = 100 };
	memcpy(image + 1, code, count * sizeof(*code));
	program = lambda_program_create(image, sizeof(*image) + count * sizeof(*code), &req);
	if (IS_ERR(program))
		return PTR_ERR(program);
	err = lambda_program_run(program, &req, &memory->output, memory->input);
	lambda_program_put(program);
	if (err == -ENOMEM || err == -EINTR)
		return err;
	return err == error && (err || req.result == r0) && memory->after_output == MARK ? 0 : -EINVAL;
}

/* A loop, with a spill to the program's stack and a store to the output. */
static int check_sum(struct memory *memory)
{
	const struct bpf_insn code[] = {
		BPF_ALU64_REG(BPF_ADD, 3, 2),
		BPF_LDX_MEM(BPF_DW, 4, 2, 0),
		BPF_ALU64_REG(BPF_ADD, 5, 4),
		BPF_ALU64_IMM(BPF_ADD, 2, sizeof(u64)),
		BPF_JMP_REG(BPF_JLT, 2, 3, -4),
		BPF_STX_MEM(BPF_DW, SBPF_FP, 5, -8),
		BPF_LDX_MEM(BPF_DW, 6, SBPF_FP, -8),
		BPF_STX_MEM(BPF_DW, 1, 6, 0),
		BPF_MOV64_IMM(0, sizeof(u64)),
		BPF_EXIT_INSN(),
	};

	return run_checked(code, ARRAY_SIZE(code), memory, 0, sizeof(u64)) ?: memory->output == 4321 ? 0 : -EINVAL;
}

static int check_read_beyond(struct memory *memory)
{
	const struct bpf_insn code[] = { BPF_LDX_MEM(BPF_B, 4, 2, sizeof(memory->input)), BPF_EXIT_INSN() };

	return run_checked(code, ARRAY_SIZE(code), memory, -ERANGE, 0);
}

static int check_write_beyond(struct memory *memory)
{
	const struct bpf_insn code[] = { BPF_ST_MEM(BPF_B, 1, sizeof(memory->output), 0), BPF_EXIT_INSN() };

	return run_checked(code, ARRAY_SIZE(code), memory, -ERANGE, 0);
}

/* The loop is longer than the budget, and ends by itself if nothing stops it. */
static int check_budget(struct memory *memory)
{
	const struct bpf_insn code[] = {
		BPF_ALU64_IMM(BPF_ADD, 4, 1),
		BPF_JMP_IMM(BPF_JLT, 4, 1000, -2),
		BPF_EXIT_INSN(),
	};

	return run_checked(code, ARRAY_SIZE(code), memory, -ETIME, 0);
}

static const struct {
	int (*run)(struct memory *memory);
	const char *failure;
} checks[] = {
	{ check_registers, "this kernel's JIT does not keep AX apart from the other registers" },
	{ check_load, "this kernel's JIT does not take an address from AX" },
	{ check_frame, "this kernel's JIT does not reserve a program's stack frame" },
	{ check_read_beyond, "an out-of-bounds read was not stopped" },
	{ check_sum, "a program gave a wrong sum" },
	{ check_write_beyond, "an out-of-bounds write was not stopped" },
	{ check_budget, "a loop was not stopped at its budget" },
};

int lambda_self_check(const char **failure)
{
	static DEFINE_MUTEX(lock);
	static const char *failed;
	static bool has_passed;
	struct memory memory = { { 1, 20, 300, 4000 }, MARK, 0, MARK };
	int err = 0;
	u32 i;

	mutex_lock(&lock);
	for (i = 0; !has_passed && !failed && !err && i < ARRAY_SIZE(checks); i++) {
		err = checks[i].run(&memory);
		if (err && err != -EOPNOTSUPP && err != -ENOMEM && err != -EINTR)
			failed = checks[i].failure;
	}
	has_passed = !err && !failed;
	*failure = failed;
	mutex_unlock(&lock);
	return *failure ? -EOPNOTSUPP : err;
}

// SPDX-License-Identifier: GPL-2.0
/* Loads an image, instruments it, and passes it to the kernel's JIT without the kernel's verifier. */
#include <linux/filter.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "lambda.h"

#define MAX_PERIOD	(1 << 30)

static atomic64_t serials;

static int refuse(struct lakeml_lambda_request *req, const struct sbpf_refusal *refusal)
{
	req->instruction = refusal->pc;
	return lambda_fail(req, -ENOEXEC, "%s", refusal->why);
}

struct bpf_prog *lambda_jit(const struct bpf_insn *code, u32 count)
{
	struct bpf_prog *prog = bpf_prog_alloc(bpf_prog_size(count), GFP_USER);
	int err = 0;

	if (!prog)
		return ERR_PTR(-ENOMEM);
	prog->len = count;
	prog->aux->stack_depth = SBPF_OWN_STACK;
	memcpy(prog->insnsi, code, count * sizeof(*code));
	prog = bpf_prog_select_runtime(prog, &err);
	/* The kernel's interpreter uses AX for itself. */
	if (!err && prog->jited)
		return prog;
	bpf_prog_free(prog);
	return ERR_PTR(-EOPNOTSUPP);
}

/*
 * bpf_prog_run() is for code that neither sleeps nor changes its CPU. This is the indirect call inside
 * it, which the kernel has annotated to suit its JIT under control-flow integrity (CFI).
 */
u32 lambda_call_jitted(const struct bpf_prog *prog, void *context)
{
	return bpf_dispatcher_nop_func(context, prog->insnsi, prog->bpf_func);
}

static int without_jit(struct lakeml_lambda_request *req)
{
	return lambda_fail(req, -EOPNOTSUPP,
			   "the kernel's JIT refused the program: is net.core.bpf_jit_enable 0, or bpf_jit_harden 2?");
}

static int jit(struct lambda_program *program, struct bpf_insn *code, u32 count, struct lakeml_lambda_request *req)
{
	struct bpf_prog *prog;
	u32 i;

	for (i = 0; i < count; i++)
		if (code[i].code == (BPF_JMP | BPF_CALL))
			code[i].imm = BPF_CALL_IMM(sbpf_refuel);
	prog = lambda_jit(code, count);
	if (IS_ERR(prog))
		return PTR_ERR(prog) == -EOPNOTSUPP ? without_jit(req) : PTR_ERR(prog);
	program->jitted = prog;
	return 0;
}

static int compile(struct lambda_program *program, struct lakeml_lambda_request *req)
{
	struct sbpf_refusal refusal;
	const struct bpf_insn *code;
	void *workspace;
	int count, err;

	if (sbpf_check(&program->checked, program->image, program->image_size, &refusal))
		return refuse(req, &refusal);
	workspace = kvzalloc(sbpf_workspace(), GFP_KERNEL);
	if (!workspace)
		return -ENOMEM;
	count = sbpf_instrument(&program->checked, SBPF_CHECKED, workspace, &code, &refusal);
	/* The code lies in the workspace, so it is ours to change. */
	err = count < 0 ? refuse(req, &refusal) : jit(program, (struct bpf_insn *)code, count, req);
	kvfree(workspace);
	return err;
}

static void destroy(struct kref *ref)
{
	struct lambda_program *program = container_of(ref, struct lambda_program, ref);

	lambda_forget_profiles(program);
	if (program->jitted)
		bpf_prog_free(program->jitted);
	kvfree(program->image);
	kvfree(program);
}

void lambda_program_put(struct lambda_program *program)
{
	kref_put(&program->ref, destroy);
}

struct lambda_program *lambda_program_create(void *image, size_t size, struct lakeml_lambda_request *req)
{
	struct lambda_program *program = kvzalloc(sizeof(*program), GFP_KERNEL);
	int err;

	if (!program) {
		kvfree(image);
		return ERR_PTR(-ENOMEM);
	}
	kref_init(&program->ref);
	mutex_init(&program->lock);
	INIT_LIST_HEAD(&program->profiles);
	program->serial = atomic64_inc_return(&serials);
	program->period = req->period ?: LAKEML_LAMBDA_PERIOD;
	program->length = req->length ?: LAKEML_LAMBDA_LENGTH;
	program->image_size = size;
	program->image = image;
	err = compile(program, req);
	if (!err)
		return program;
	lambda_program_put(program);
	return ERR_PTR(err);
}

struct lambda_program *lambda_program_load(struct lakeml_lambda_request *req)
{
	const char *failure;
	void *image;
	int err;

	if (req->period > MAX_PERIOD || req->length > 1000)
		return ERR_PTR(lambda_fail(req, -EINVAL, "profiling's period is up to 2^30, and its length up to 1,000"));
	err = lambda_self_check(&failure);
	if (failure)
		return ERR_PTR(lambda_fail(req, err, "the module's self-check failed: %s", failure));
	if (err)
		return ERR_PTR(err == -EOPNOTSUPP ? without_jit(req) : err);
	image = vmemdup_user(u64_to_user_ptr(req->in), req->in_size);
	return IS_ERR(image) ? ERR_CAST(image) : lambda_program_create(image, req->in_size, req);
}

static bool relax(void *unused)
{
	cond_resched();
	return !fatal_signal_pending(current);
}

int lambda_report(struct lakeml_lambda_request *req, const struct lambda_reply *outcome, bool sized)
{
	int err = outcome->error;

	req->compute_ns = outcome->compute_ns;
	if (err == -ERANGE || err == -ETIME || err == -ELOOP || err == -EINTR) {
		req->instruction = outcome->pc;
		return lambda_fail(req, err, "%s", sbpf_reason(err));
	}
	if (outcome->error)
		return lambda_fail(req, -EIO, "the device failed to read or write its disk");
	req->result = outcome->r0;
	req->spent = outcome->spent;
	if (sized && outcome->r0 > req->out_size)
		return lambda_fail(req, -EMSGSIZE, "the program returned %lld, and the output has %llu bytes",
				   (s64)outcome->r0, req->out_size);
	return 0;
}

int lambda_program_run(struct lambda_program *program, struct lakeml_lambda_request *req, void *output,
		       const void *input)
{
	struct {
		struct sbpf_run run;
		u8 stack[SBPF_STACK];
	} *state = kmalloc(sizeof(*state), GFP_KERNEL);
	u64 started = ktime_get_ns();
	struct lambda_reply outcome;
	struct sbpf_run *run;

	if (!state)
		return -ENOMEM;
	run = &state->run;
	sbpf_prepare(run, &program->checked, state->stack, output, req->out_size, input, req->in_size);
	if (!input)
		run->args[1] = req->out_size;
	run->relax = relax;
	lambda_call_jitted(program->jitted, run);
	outcome = (struct lambda_reply){ run->error, run->pc, run->r0, sbpf_spent(run), ktime_get_ns() - started };
	kfree(state);
	return lambda_report(req, &outcome, input);
}

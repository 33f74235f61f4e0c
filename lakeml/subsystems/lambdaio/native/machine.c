#include <poll.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "sbpf.h"

#include "machine.h"

struct lakeml_machine {
	struct sbpf_program program;
	u8 *text;
	size_t mapped;
	void (*function)(struct sbpf_run *run);
};

static const char no_memory[] = "there is not enough memory";

/* On processors other than x86-64, the same programs are refused, and the rest are interpreted. */
static const char *compile(struct lakeml_machine *machine, int checks, u32 shift, struct sbpf_refusal *refusal)
{
	void *workspace = calloc(1, sbpf_workspace());
	const struct bpf_insn *code;
	int count = workspace ? sbpf_instrument(&machine->program, checks, workspace, &code, refusal) : 0;
	const char *why = count > 0 ? NULL : count ? refusal->why : no_memory;

#ifdef __x86_64__
	if (!why) {
		size_t size = shift + 48 * (count + 1);
		u8 *text = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

		if (text != MAP_FAILED) {
			machine->text = text;
			machine->mapped = size;
			machine->function = (void *)(text + shift);
		}
		if (text == MAP_FAILED || !lakeml_jit(code, count, text + shift))
			why = no_memory;
		else if (mprotect(text, size, PROT_READ | PROT_EXEC))
			why = "this process may not make memory executable";
	}
#endif
	free(workspace);
	return why;
}

struct lakeml_machine *lakeml_machine_new(const void *image, size_t size, int checks, unsigned int shift,
					  const char **why, unsigned int *pc)
{
	struct lakeml_machine *machine = calloc(1, sizeof(*machine));
	struct sbpf_refusal refusal = { no_memory, U32_MAX };

	if (machine && !sbpf_check(&machine->program, image, size, &refusal)) {
		refusal.pc = U32_MAX;
		refusal.why = checks < 0 ? NULL : compile(machine, checks, shift, &refusal);
	}
	*why = refusal.why;
	*pc = refusal.pc;
	if (!refusal.why)
		return machine;
	lakeml_machine_free(machine);
	return NULL;
}

void lakeml_machine_free(struct lakeml_machine *machine)
{
	if (machine && machine->text)
		munmap(machine->text, machine->mapped);
	free(machine);
}

static bool is_wanted(void *watched)
{
	return poll(watched, 1, 0) <= 0;
}

static u64 cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

void lakeml_machine_run(const struct lakeml_machine *machine, void *stack, void *output, size_t out_size,
			const void *input, size_t in_size, bool in_place, int watched,
			struct lakeml_outcome *outcome)
{
	struct pollfd watch = { watched, POLLPRI };
	struct sbpf_run run;
	u64 started = cpu_ns();

	sbpf_prepare(&run, &machine->program, stack, output, out_size, input, in_size);
	if (in_place)
		run.args[1] = out_size;
	/* As in the conformance suite's engines. No access to an empty output can pass anyway. */
	if (in_place && !out_size)
		run.args[0] = 0;
	run.relax = watched < 0 ? NULL : is_wanted;
	run.context = &watch;
	if (machine->function)
		machine->function(&run);
	else
		sbpf_interpret(&machine->program, &run);
	*outcome = (struct lakeml_outcome){ run.error, run.pc, run.r0, sbpf_spent(&run), cpu_ns() - started };
}

const char *lakeml_machine_reason(int error)
{
	return sbpf_reason(error);
}

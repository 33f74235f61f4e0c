/* A program in user space. */
struct lakeml_machine;

struct lakeml_outcome {
	int error;
	unsigned int pc;
	unsigned long long r0, spent, compute_ns;
};

/*
 * checks is an enum sbpf_checks, or -1 to interpret. Native code starts shift bytes into a page.
 * The image must outlive the machine. Returns NULL and the reason if it is refused.
 */
struct lakeml_machine *lakeml_machine_new(const void *image, size_t size, int checks, unsigned int shift,
					  const char **why, unsigned int *pc);
void lakeml_machine_free(struct lakeml_machine *machine);

/*
 * With in_place, r2 is the output's size and there is no input. The run ends early once watched, if it
 * is a descriptor, has an exceptional condition or is closed.
 */
void lakeml_machine_run(const struct lakeml_machine *machine, void *stack, void *output, size_t out_size,
			const void *input, size_t in_size, _Bool in_place, int watched,
			struct lakeml_outcome *outcome);
const char *lakeml_machine_reason(int error);

/* x86-64 for instrumented code, which takes up to 48 bytes an instruction. Returns 0 without memory. */
size_t lakeml_jit(const void *insns, unsigned int count, unsigned char *text);

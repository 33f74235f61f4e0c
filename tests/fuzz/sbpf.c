/* An sBPF image is refused, or runs alike in the interpreter and as native code. */
#include "fuzz.h"

#include "sbpf.h"

#include "machine.h"

#define SIZE 400
#define BUDGET 2000

static void fuzz(struct input *input)
{
	struct lakeml_sbpf_image *image = memcpy(malloc(input->size), input->data, input->size);
	u8 data[SIZE] = { 1, 2, 3 }, stack[SBPF_STACK], outputs[2][SIZE] = { 0 };
	struct lakeml_outcome got[2] = { 0 };
	u32 runs = 0, pc;
	const char *why;

	if (input->size >= sizeof(*image) && (!image->budget || image->budget > BUDGET))
		image->budget = BUDGET;
	for (u32 native = 0; native < 2; native++) {
		struct lakeml_machine *machine = lakeml_machine_new(image, input->size, native ? SBPF_CHECKED : -1, 0, &why, &pc);

		if (machine)
			lakeml_machine_run(machine, stack, outputs[native], SIZE, data, SIZE, false, -1, &got[runs++]);
		lakeml_machine_free(machine);
	}
	if (runs == 2) {
		assert(got[0].error == got[1].error && !memcmp(outputs[0], outputs[1], SIZE));
		assert(got[0].error ? got[0].pc == got[1].pc : got[0].r0 == got[1].r0 && got[0].spent == got[1].spent);
	}
	free(image);
}

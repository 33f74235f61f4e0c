/* Reads images, each after its size. Prints - for one that is refused, and + if both engines agree. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "sbpf.h"

#include "machine.h"

#define SIZE 400

int main(void)
{
	size_t size;

	while (fread(&size, sizeof(size), 1, stdin)) {
		u8 *image = malloc(size), input[SIZE] = { 1, 2, 3 }, stack[SBPF_STACK], outputs[2][SIZE] = { 0 };
		struct lakeml_outcome got[2] = { 0 };
		const char *why;
		u32 native, pc;

		assert(fread(image, 1, size, stdin) == size);
		for (native = 0; native < 2; native++) {
			struct lakeml_machine *machine = lakeml_machine_new(image, size, native ? SBPF_CHECKED : -1, 0, &why, &pc);

			if (machine)
				lakeml_machine_run(machine, stack, outputs[native], SIZE, input, SIZE, false, -1, &got[native]);
			lakeml_machine_free(machine);
		}
		assert(got[0].error == got[1].error && !memcmp(outputs[0], outputs[1], SIZE));
		assert(got[0].error ? got[0].pc == got[1].pc : got[0].r0 == got[1].r0 && got[0].spent == got[1].spent);
		putchar(why ? '-' : '+');
		free(image);
	}
	return 0;
}

/*
 * registers PROCESSES SECONDS
 * Each process fills every AVX register with its own pattern, spins, and fails if one changed.
 */
#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define EACH(text) ".irp r, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" text "\n.endr\n"

static int spin(unsigned int seed, time_t until)
{
	unsigned char before[16 * 32], after[sizeof(before)];

	for (size_t i = 0; i < sizeof(before); i++)
		before[i] = rand_r(&seed);
	while (time(NULL) < until) {
		unsigned long turns = 2000000;

		asm volatile(EACH("vmovdqu 32 * \\r(%1), %%ymm\\r")
			     "1: dec %0\n jnz 1b\n"
			     EACH("vmovdqu %%ymm\\r, 32 * \\r(%2)")
			     : "+r"(turns) : "r"(before), "r"(after)
			     : "memory", "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6",
			       "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14",
			       "xmm15");
		if (memcmp(before, after, sizeof(before)))
			errx(1, "a vector register changed");
	}
	return 0;
}

int main(int argc, char **argv)
{
	time_t until = time(NULL) + atoi(argv[2]);
	int status, failed = 0;

	for (int i = 0; i < atoi(argv[1]); i++)
		if (!fork())
			return spin(i + 1, until);
	while (wait(&status) > 0)
		failed |= status;
	return failed != 0;
}

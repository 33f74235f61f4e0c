/*
 * caller REPEATS [CASE KEY VALUE]...
 * Makes a system call that does not exist for each triple, which runs that case of cases.bpf.c.
 * Each repeat adds 1 to the keys.
 */
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (long repeat = 0; repeat < atol(argv[1]); repeat++)
		for (int i = 2; i + 2 < argc; i += 3)
			syscall(9999, atol(argv[i]), atol(argv[i + 1]) + repeat, atol(argv[i + 2]));
	return 0;
}

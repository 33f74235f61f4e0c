/* What every program may use without including it. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef long ssize_t;

/* Marks a variable that gets its value when the program is loaded. */
#ifdef __bpf__
#define SBPF_CONSTANT const volatile
#else
#define SBPF_CONSTANT
#endif

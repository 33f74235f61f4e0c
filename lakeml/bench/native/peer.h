/* What the generated code of a forest's peer gives to its stopwatch. INPUTS and OUTPUTS are macros. */
#include <stddef.h>

/* Write each row's sums of leaves. A missing value is a NaN with all bits set. */
void peer_sums(const double *rows, size_t count, double *sums);

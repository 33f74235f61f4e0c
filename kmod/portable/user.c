// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The host's part of port.h, outside the kernel. */
#include <stdlib.h>
#include <time.h>

#include "port.h"

void *lakeml_alloc(size_t size)
{
	return calloc(1, size);
}

void lakeml_free(void *memory)
{
	free(memory);
}

bool lakeml_relax(void)
{
	return true;
}

u64 lakeml_clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

s64 lakeml_read_memory(u64 address, u32 size)
{
	u64 value = 0;

	memcpy(&value, (const void *)address, size);
	return value;
}

/* Weak, as are the two below, so that a test can override them. */
__attribute__((weak)) bool lakeml_cpu_has(enum lakeml_path path)
{
#ifdef __x86_64__
	if (path == LAKEML_PATH_AVX2)
		return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi");
	if (path == LAKEML_PATH_AVX512)
		return __builtin_cpu_supports("avx512bw");
	if (path == LAKEML_PATH_VNNI)
		return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni");
#endif
	return path == LAKEML_PATH_SCALAR;
}

__attribute__((weak)) LAKEML_HOT bool lakeml_fpu_begin(void)
{
	return true;
}

__attribute__((weak)) LAKEML_HOT void lakeml_fpu_end(void)
{
}

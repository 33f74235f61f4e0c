#pragma once

#include <stdint.h>
#include <time.h>

static inline uint64_t ns_on(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static inline uint64_t now_ns(void)
{
	return ns_on(CLOCK_MONOTONIC);
}

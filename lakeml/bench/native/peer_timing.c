/* Times a forest's peer from C, in the way that kmod/portable/timing.c times the engine. */
#include <stdint.h>
#include <time.h>

#include "peer.h"

#define WARM_NS		3000000
#define WARM_ROWS	32

struct job {
	const double *rows;
	const double *base;
	double *scores;		/* room for a batch, as has decisions */
	int64_t *decisions;
	volatile uint8_t *evict;
	size_t row_count, batch, calls, samples, evict_kib;
};

static uint64_t clock_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void call(const struct job *job, size_t first, size_t count)
{
	double *scores = job->scores;

	peer_sums(job->rows + first * INPUTS, count, scores);
	for (size_t r = 0; r < count; r++, scores += OUTPUTS) {
		int64_t best = 0;

		for (size_t j = 0; j < OUTPUTS; j++) {
			scores[j] += job->base[j];
			best = scores[j] > scores[best] ? (int64_t)j : best;
		}
		job->decisions[r] = OUTPUTS > 1 ? best : scores[0] > 0;
	}
}

static uint64_t sample(const struct job *job, size_t *next)
{
	size_t first = *next;
	uint64_t start;

	for (size_t at = 0; at < job->evict_kib << 10; at += 64)
		job->evict[at]++;
	start = clock_ns();
	for (size_t i = 0; i < job->calls; i++) {
		size_t zero = 0;

		if (first + job->batch > job->row_count)
			first = 0;
		call(job, first, job->batch);
		/* The next call waits for this decision, as it would in a kernel: no overlap. */
		__asm__("" : "+r"(zero));
		first += job->batch + (job->decisions[0] & zero);
	}
	*next = first;
	return clock_ns() - start;
}

void peer_time(const struct job *job, int64_t *times)
{
	size_t count = job->batch < WARM_ROWS ? job->batch : WARM_ROWS, next = 0;

	for (uint64_t warm = clock_ns() + WARM_NS; clock_ns() < warm;)
		call(job, job->row_count - count, count);
	for (size_t i = 0; i < job->samples; i++)
		times[i] = sample(job, &next);
}

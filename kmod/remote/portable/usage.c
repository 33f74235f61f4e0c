// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The moving average of device utilization in LAKE's figure 3. Samples are fetched asynchronously,
 * one at a time.
 */
#include "remote.h"

#define EVERY_NS	(5 * LAKEML_MILLION)
#define WINDOW_NS	(40 * LAKEML_MILLION)
/* A worker that does not answer within this counts as fully used. */
#define SAMPLE_TIMEOUT_US	LAKEML_MILLION

static u32 sample_in_flight;
static u64 sample, sampled_at;

void lakeml_usage_set(u32 millionths)
{
	LAKEML_POKE(lakeml_link.utilization, millionths);
}

/* Add a sample, weighted by the time since the previous one. */
static void sampled(struct lakeml_remote *how, int result)
{
	u64 now = lakeml_clock_ns(), weight = lakeml_min(now - sampled_at, WINDOW_NS);
	u64 value = result ? LAKEML_MILLION : lakeml_min(sample, LAKEML_MILLION);

	lakeml_usage_set((LAKEML_PEEK(lakeml_link.utilization) * (WINDOW_NS - weight) + value * weight) / WINDOW_NS);
	LAKEML_POKE(sampled_at, now);
	__atomic_store_n(&sample_in_flight, 0, __ATOMIC_RELEASE);
}

u32 lakeml_usage(void)
{
	static struct lakeml_remote how = { SAMPLE_TIMEOUT_US, sampled };

	if (LAKEML_PEEK(sample_in_flight))
		lakeml_link_look();
	if (lakeml_clock_ns() - LAKEML_PEEK(sampled_at) >= EVERY_NS && !LAKEML_PEEK(sample_in_flight) &&
	    !__atomic_exchange_n(&sample_in_flight, 1, __ATOMIC_ACQUIRE) && lakeml_utilization(&how, &sample))
		sampled(&how, -EBUSY);
	return LAKEML_PEEK(lakeml_link.utilization);
}

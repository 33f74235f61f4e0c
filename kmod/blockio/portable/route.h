/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Chooses the replicas for a read. The module and the simulator both use this. */
#ifndef LAKEML_ROUTE_H
#define LAKEML_ROUTE_H

#include "tracker.h"

#define LAKEML_MAX_REPLICAS 8

struct lakeml_prediction {
	/* A classifier says whether the read would be slow, and a regression how slow. */
	enum { LAKEML_NO_PREDICTION, LAKEML_IS_SLOW, LAKEML_HOW_SLOW } kind;
	s64 value;
};

/* Return the prediction of replica @judge's model for the read, given @replica's present state. */
typedef struct lakeml_prediction lakeml_predict_fn(void *context, u32 judge, u32 replica);

/* Return the next usable replica, wrapping round. Some bit of @usable must be set. */
static inline u32 lakeml_next_replica(u32 usable, u32 replica)
{
	u32 later = usable >> replica >> 1;

	return later ? replica + 1 + __builtin_ctz(later) : (u32)__builtin_ctz(usable);
}

/* The replica that gets a read, and the one that gets its hedge. They are equal if only one is usable. */
struct lakeml_route {
	u32 first, second;
};

static inline struct lakeml_route lakeml_route_to(u32 usable, u32 first)
{
	return (struct lakeml_route){ first, lakeml_next_replica(usable, first) };
}

/*
 * With classifiers, as in LinnOS, each replica's own model may pass the read on
 * to the next, and the last never does. With a regression at home, that one
 * model rates every replica: the lowest is first, and the next lowest second.
 * A tie goes to home, or to the replica that follows it sooner.
 */
static __always_inline struct lakeml_route lakeml_route(u32 usable, u32 home, lakeml_predict_fn *ask,
							void *context)
{
	struct lakeml_route route = lakeml_route_to(usable, home);
	struct lakeml_prediction said, other;
	s64 runner_up = S64_MAX;
	u32 at = route.second;

	if (at == home)
		return route;
	said = ask(context, home, home);
	if (said.kind == LAKEML_HOW_SLOW) {
		for (; at != home; at = lakeml_next_replica(usable, at)) {
			other = ask(context, home, at);
			if (other.kind != LAKEML_HOW_SLOW || other.value >= runner_up)
				continue;
			if (other.value < said.value) {
				route = (struct lakeml_route){ at, route.first };
				runner_up = said.value;
				said = other;
			} else {
				route.second = at;
				runner_up = other.value;
			}
		}
		return route;
	}
	while (said.kind == LAKEML_IS_SLOW && said.value) {
		route = lakeml_route_to(usable, route.second);
		if (route.second == home)
			break;
		said = ask(context, route.first, route.first);
	}
	return route;
}

/* Where a read goes while no model decides. */
enum lakeml_heuristic {
	LAKEML_HOME,
	LAKEML_RANDOM,
	LAKEML_LEAST_PENDING,	/* the fewest pages in flight */
	LAKEML_LEAST_READING,	/* the fewest pages of reads in flight */
	LAKEML_LEAST_STALLED,	/* the youngest oldest read in flight */
	LAKEML_LOWEST_LATENCY,	/* the lowest moving average of read latency */
};

/* Rate a replica as a regression would, by a heuristic that follows LAKEML_RANDOM. */
static inline struct lakeml_prediction lakeml_rate(enum lakeml_heuristic heuristic,
						   const struct lakeml_tracker *tracker, u64 now)
{
	const struct lakeml_lane *reads = &tracker->lane[true];
	struct lakeml_prediction rating = { LAKEML_HOW_SLOW, lakeml_tracker_pending(tracker) };

	if (heuristic == LAKEML_LEAST_READING)
		rating.value = reads->pages;
	else if (heuristic == LAKEML_LEAST_STALLED)
		rating.value = reads->count ? now - reads->oldest->issued : 0;
	else if (heuristic == LAKEML_LOWEST_LATENCY)
		rating.value = reads->average[0];
	return rating;
}

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Chooses the replica for a read. The module and the simulator both use this. */
#ifndef LAKEML_ROUTE_H
#define LAKEML_ROUTE_H

#include "../../portable/port.h"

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

/*
 * With classifiers, as in LinnOS, each replica's own model may pass the read on
 * to the next, and the last never does. With a regression at home, that one
 * model rates every replica and the lowest wins; home wins a tie.
 */
static __always_inline u32 lakeml_route(u32 usable, u32 home, lakeml_predict_fn *ask, void *context)
{
	u32 best = home, at = lakeml_next_replica(usable, home);
	struct lakeml_prediction said, other;

	if (at == home)
		return home;
	said = ask(context, home, home);
	if (said.kind == LAKEML_HOW_SLOW) {
		for (; at != home; at = lakeml_next_replica(usable, at)) {
			other = ask(context, home, at);
			if (other.kind == LAKEML_HOW_SLOW && other.value < said.value) {
				said = other;
				best = at;
			}
		}
		return best;
	}
	while (said.kind == LAKEML_IS_SLOW && said.value) {
		best = at;
		at = lakeml_next_replica(usable, at);
		if (at == home)
			break;
		said = ask(context, best, best);
	}
	return best;
}

#endif

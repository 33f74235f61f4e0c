/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Chooses how long a read may take before it is also sent to a second replica, and limits how many are. */
#ifndef LAKEML_HEDGE_H
#define LAKEML_HEDGE_H

#include "../../portable/port.h"

/* The mirror splits a larger request, and routes and hedges each piece by itself. */
#define LAKEML_PIECE_BYTES	(1 << 20)

/* A worker copies a larger read to the caller, because the completion may be in a hard interrupt. */
#define LAKEML_INLINE_COPY_BYTES (64 << 10)

#define LAKEML_NO_HEDGE		(-1LL)

/* The actions of a model. The rest are delays from 16 us to 14 ms, with four to each doubling. */
enum { LAKEML_HEDGE_NEVER, LAKEML_HEDGE_AT_ONCE, LAKEML_HEDGE_FIRST_DELAY, LAKEML_HEDGE_ACTIONS = 42 };

/* Hedging without a model. Either number may be negative; a negative delay means at once. */
struct lakeml_hedge_rule {
	bool is_on;
	s32 after_us;
	s32 us_per_mib;
};

/* Both return a delay in nanoseconds, or LAKEML_NO_HEDGE. */
static inline s64 lakeml_rule_delay(const struct lakeml_hedge_rule *rule, u32 bytes)
{
	s64 delay = 1000LL * rule->after_us + (1000LL * rule->us_per_mib * (bytes >> 9) >> 11);

	return rule->is_on ? lakeml_clamp(delay, 0, S64_MAX) : LAKEML_NO_HEDGE;
}

static inline s64 lakeml_action_delay(s64 action)
{
	s64 step = action - LAKEML_HEDGE_FIRST_DELAY;

	if (action <= LAKEML_HEDGE_NEVER || action >= LAKEML_HEDGE_ACTIONS)
		return LAKEML_NO_HEDGE;
	return action == LAKEML_HEDGE_AT_ONCE ? 0 : (4 + step % 4) * 4000 << step / 4;
}

/* Return the first action that waits at least as long as @delay, or else the one that waits longest. */
static inline s64 lakeml_action_for(s64 delay)
{
	s64 action = LAKEML_HEDGE_AT_ONCE;

	if (delay == LAKEML_NO_HEDGE)
		return LAKEML_HEDGE_NEVER;
	while (action < LAKEML_HEDGE_ACTIONS - 1 && lakeml_action_delay(action) < delay)
		action++;
	return action;
}

/*
 * On overloaded disks every read is late, and hedging them all would double the load. So a token
 * bucket limits the hedges to a percentage of the reads, plus a burst. Its state is a debt, in
 * hundredths of a hedge: each hedge adds to it, and each read repays that percentage.
 */
#define LAKEML_HEDGE_PERCENT	20
#define LAKEML_HEDGE_BURST	1000
#define LAKEML_HEDGE_DEBT	100

static inline s32 lakeml_debt_after_read(s32 debt, s32 percent)
{
	return debt > percent ? debt - percent : 0;
}

static inline bool lakeml_may_hedge(s32 debt)
{
	return debt + LAKEML_HEDGE_DEBT <= LAKEML_HEDGE_BURST * LAKEML_HEDGE_DEBT;
}

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What each step of an event table computes. */
#ifndef LAKEML_STEPS_H
#define LAKEML_STEPS_H

#include "../fixed.h"
#include "history.h"

static __always_inline s64 or_zero(s64 word)
{
	return word == LAKEML_MISSING ? 0 : word;
}

/* Two CPUs' clocks can differ slightly, so an earlier event may seem to lie ahead. */
static __always_inline s64 time_since(s64 then, s64 now)
{
	return now > then ? lakeml_saturate((__int128)now - then) : 0;
}

static __always_inline s64 decayed_sum(const struct lakeml_step *step, s64 *word, s64 a, s64 now)
{
	s64 sum = 0;

	if (word[0] != LAKEML_MISSING) {
		unsigned __int128 halvings = (unsigned __int128)time_since(word[1], now) * (u64)step->node.imm;

		sum = halvings >> 70 ? 0 : lakeml_halve(word[0], (u64)(halvings >> 32));
	}
	if (lakeml_holds(a)) {
		word[0] = lakeml_saturate(sum + (__int128)a * (1 << 20));
		word[1] = now;
	}
	return sum;
}

static __always_inline s64 moved_average(s64 average, s64 a, u32 weight)
{
	if (average == LAKEML_MISSING)
		return a;
	return average + ((((__int128)a - average) * weight + (1U << 31)) >> 32);
}

/* Return a step's value from a key's history, and take the event in. The words of a new key are missing. */
static __always_inline s64 history_step(const struct lakeml_step *step, s64 *word, s64 a, s64 now)
{
	bool has_value = a != LAKEML_MISSING;
	s64 before = *word;
	u32 i;

	switch (step->node.op) {
	case LAKEML_STEP_COUNT:
		*word = (u64)or_zero(before) + lakeml_holds(a);
		return or_zero(before);
	case LAKEML_STEP_SUM:
		*word = lakeml_saturate((__int128)or_zero(before) + or_zero(a));
		return or_zero(before);
	case LAKEML_STEP_LOWEST:
		*word = has_value && (before == LAKEML_MISSING || a < before) ? a : before;
		return before;
	case LAKEML_STEP_HIGHEST:
		/* LAKEML_MISSING is below every value. */
		*word = a > before ? a : before;
		return before;
	case LAKEML_STEP_AVERAGE:
		if (has_value)
			*word = moved_average(before, a, step->node.imm);
		return before;
	case LAKEML_STEP_SINCE:
		*word = lakeml_holds(a) ? now : before;
		return before == LAKEML_MISSING ? before : time_since(before, now);
	case LAKEML_STEP_DECAYED:
		return decayed_sum(step, word, a, now);
	case LAKEML_STEP_PUSH:
		for (i = step->node.size - 1; has_value && i; i--)
			word[i] = word[i - 1];
		*word = has_value ? a : before;
		return a;
	default:
		return before;
	}
}

static __always_inline s64 nothing_outside(const struct lakeml_node *node, s64 address, void *context)
{
	return LAKEML_MISSING;
}

/* Run @count steps. @words has the history of each of the event's keys, or NULL where it has no such key. */
static __always_inline void run_steps(const struct lakeml_step *step, u32 count, s64 *values, s64 *const *words)
{
	const s64 now = values[LAKEML_REGISTER_TIME];

	for (; count; count--, step++) {
		s64 a = values[step->node.a], result;

		if (step->node.op >= LAKEML_STEP_COUNT)
			result = words[step->key] ? history_step(step, words[step->key] + step->word, a, now) :
						    LAKEML_MISSING;
		else if (step->node.op == LAKEML_STEP_SCALE)
			result = a == LAKEML_MISSING ? a : lakeml_scale(a, step->node.imm, step->node.size);
		else if (step->node.op == LAKEML_STEP_COPY)
			result = a;
		else
			result = lakeml_node_value(&step->node, values, NULL, nothing_outside);
		values[step->out] = result;
	}
}

#endif

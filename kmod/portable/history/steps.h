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
	u64 passed = (u64)now - (u64)then;

	return now <= then ? 0 : passed > S64_MAX ? S64_MAX : passed;
}

static __always_inline s64 decayed_sum(const struct lakeml_step *step, s64 *word, s64 a, s64 now)
{
	s64 sum = 0;

	if (word[0] != LAKEML_MISSING) {
		unsigned __int128 halvings = (unsigned __int128)(u64)time_since(word[1], now) * (u64)step->node.imm;

		sum = halvings >> 70 ? 0 : lakeml_halve(word[0], (u64)(halvings >> 32));
	}
	if (lakeml_holds(a)) {
		word[0] = lakeml_add(sum, lakeml_scale(a, 1 << 20, 0));
		word[1] = now;
	}
	return sum;
}

static __always_inline s64 moved_average(s64 average, s64 a, u32 weight)
{
	s64 distance;

	if (average == LAKEML_MISSING)
		return a;
	if (!__builtin_sub_overflow(a, average, &distance))
		return average + (s64)(((__int128)distance * (s64)weight + (1U << 31)) >> 32);
	return average + ((((__int128)a - average) * weight + (1U << 31)) >> 32);
}

/* Return a step's value from a key's history, and take the event in. The words of a new key are missing. */
static __always_inline s64 history_step(u8 op, const struct lakeml_step *step, s64 *const *words, s64 a, s64 now)
{
	bool has_value = a != LAKEML_MISSING;
	s64 *word = words[step->key], before;
	u32 i;

	if (!word)
		return LAKEML_MISSING;
	word += step->word;
	before = *word;
	switch (op) {
	case LAKEML_STEP_COUNT:
		*word = (u64)or_zero(before) + lakeml_holds(a);
		return or_zero(before);
	case LAKEML_STEP_SUM:
		*word = lakeml_add(or_zero(before), or_zero(a));
		return or_zero(before);
	case LAKEML_STEP_LOWEST:
		/* One less than LAKEML_MISSING wraps around, to above every value. */
		*word = (s64)((u64)a - 1) < (s64)((u64)before - 1) ? a : before;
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

/* With a constant @op, history_step() shrinks to one case, so that a step takes a single jump. */
#define HISTORY_CASE(op) case op: result = history_step(op, step, words, a, now); break

/* Run @count steps. @words has the history of each of the event's keys, or NULL where it has no such key. */
static __always_inline void run_steps(const struct lakeml_step *step, u32 count, s64 *values, s64 *const *words)
{
	const struct lakeml_step *end = step + count;
	const s64 now = values[LAKEML_REGISTER_TIME];

	for (; step < end; step++) {
		s64 a = values[step->node.a], result;

		switch (step->node.op) {
		HISTORY_CASE(LAKEML_STEP_COUNT);
		HISTORY_CASE(LAKEML_STEP_SUM);
		HISTORY_CASE(LAKEML_STEP_LOWEST);
		HISTORY_CASE(LAKEML_STEP_HIGHEST);
		HISTORY_CASE(LAKEML_STEP_AVERAGE);
		HISTORY_CASE(LAKEML_STEP_SINCE);
		HISTORY_CASE(LAKEML_STEP_DECAYED);
		HISTORY_CASE(LAKEML_STEP_PEEK);
		HISTORY_CASE(LAKEML_STEP_PUSH);
		case LAKEML_STEP_SCALE:
			result = a == LAKEML_MISSING ? a : lakeml_scale(a, step->node.imm, step->node.size);
			break;
		case LAKEML_STEP_COPY:
			result = a;
			break;
		case LAKEML_OP_CONST:
			result = step->node.imm;
			break;
		default:
			result = lakeml_node_value(&step->node, values, NULL, nothing_outside);
		}
		values[step->out] = result;
	}
}

#endif

// SPDX-License-Identifier: GPL-2.0
/*
 * The guard that every enforcing hook has unless the user opts out. Its limit is twice the
 * baseline, which is the health figure measured while the kernel's heuristic decided.
 *
 * A heavier workload raises that figure just as a bad model does. So before it trips, the guard
 * runs a check: it lets the heuristic decide for a moment, under the present workload, and takes
 * that figure as the new baseline. The model loses the check if its own figure is still over the
 * new limit.
 */
#include <linux/math64.h>

#include "core.h"

#define WINDOW_MS	500
/* For a hook whose effects last, where the model needs time to follow the workload. */
#define LONG_WINDOW_MS	2000
/* The heuristic gets one window to undo the model's work, and is then measured for this long. */
#define CHECK_MS	1000
/* A window with less demand than this is merged with the next. */
#define MIN_DEMAND	8
/* Consecutive windows over the limit that start a check. An inconclusive check doubles the number. */
#define PATIENCE	3
#define MAX_PATIENCE	96
/*
 * The guard trips when the model loses this many checks in a row, because a bursty workload can
 * make a good model lose one. It trips at the first if the model's figure is over both 3 times the
 * heuristic's and 10 times the hook's floor.
 */
#define MAX_LOST_CHECKS	3
/*
 * In each good window of enforce, the baseline falls by one part in 2^decay. Each check that the
 * model passes adds 1 to decay, so that checks become rarer.
 */
#define DECAY		6
#define MAX_DECAY	12
/* A baseline stays valid this long after its hook is turned off, as between the rounds of an A/B test. */
#define BASELINE_MS	60000

struct window {
	u64 figure;
	u64 demand_per_second;
};

static u64 limit_for(const struct lakeml_hook *hook, u64 baseline)
{
	return baseline == LAKEML_NO_FIGURE ? hook->health_floor : max(2 * baseline, hook->health_floor);
}

static void set_baseline(struct lakeml_slot *slot, u64 baseline)
{
	slot->default_guard.status.baseline = baseline;
	slot->default_guard.status.limit = limit_for(slot->hook, baseline);
}

static void begin_window(struct lakeml_slot *slot, u32 ms)
{
	slot->default_guard.start = slot->health;
	slot->default_guard.began = jiffies;
	slot->default_guard.ends = jiffies + msecs_to_jiffies(ms);
}

static u32 window_ms(const struct lakeml_slot *slot)
{
	return slot->hook->effects_last ? LONG_WINDOW_MS : WINDOW_MS;
}

static u64 demand_so_far(const struct lakeml_slot *slot)
{
	const struct lakeml_total *start = &slot->default_guard.start;

	return slot->health.demand - start->demand ?: slot->health.count - start->count;
}

static struct window end_window(struct lakeml_slot *slot)
{
	const struct lakeml_total *start = &slot->default_guard.start;
	struct window window = {
		div64_u64(slot->health.sum - start->sum, max(slot->health.count - start->count, 1ULL)),
		div64_u64(demand_so_far(slot) * HZ, max(jiffies - slot->default_guard.began, 1UL)),
	};

	slot->default_guard.status.figure = window.figure;
	begin_window(slot, window_ms(slot));
	return window;
}

static void reset_bad_windows(struct lakeml_slot *slot)
{
	struct lakeml_counters counters;

	lakeml_slot_counters(slot, &counters);
	slot->default_guard.asked = counters.asked;
	slot->default_guard.differed = counters.differed;
	slot->default_guard.overridden = counters.overridden;
	slot->default_guard.bad_windows = 0;
}

/*
 * Return whether over 1% of the decisions in the bad windows differed. If not, the model is not the cause.
 * A model whose label is a later outcome can be right about it, and still override the kernel.
 */
static bool model_has_differed(struct lakeml_slot *slot)
{
	const struct lakeml_guard_state *state = &slot->default_guard;
	struct lakeml_counters counters;

	lakeml_slot_counters(slot, &counters);
	return 100 * max(counters.differed - state->differed, counters.overridden - state->overridden) >
	       counters.asked - state->asked;
}

static void begin_check(struct lakeml_slot *slot)
{
	lakeml_hook_pause(slot);
	slot->default_guard.status.checks++;
	slot->default_guard.is_settling = true;
	begin_window(slot, WINDOW_MS);
}

static void conclude_check(struct lakeml_slot *slot, u64 heuristic)
{
	struct lakeml_guard_state *state = &slot->default_guard;
	bool lost_by_far = state->lowest_bad_figure > max(3 * heuristic, 10 * slot->hook->health_floor);

	set_baseline(slot, heuristic);
	if (state->lowest_bad_figure <= state->status.limit) {
		state->lost_checks = 0;
		state->decay = min_t(u32, state->decay + 1, MAX_DECAY);
	} else if (++state->lost_checks == MAX_LOST_CHECKS || lost_by_far) {
		lakeml_guard_trip(slot, LAKEML_FIGURE_HEALTH, state->lowest_bad_figure, state->status.limit);
	}
}

static void continue_check(struct lakeml_slot *slot)
{
	struct lakeml_guard_state *state = &slot->default_guard;
	bool has_samples = demand_so_far(slot) >= MIN_DEMAND;
	struct window heuristic = end_window(slot);

	if (state->is_settling) {
		state->is_settling = false;
		begin_window(slot, CHECK_MS);
		return;
	}
	if (!has_samples || 2 * heuristic.demand_per_second < state->demand_per_second) {
		/* The load has dropped meanwhile, so the two figures cannot be compared. */
		state->patience = min_t(u32, 2 * state->patience, MAX_PATIENCE);
	} else {
		state->patience = PATIENCE;
		conclude_check(slot, heuristic.figure);
	}
	WRITE_ONCE(slot->is_paused, false);
	reset_bad_windows(slot);
}

static void judge_window(struct lakeml_slot *slot, struct window window)
{
	struct lakeml_guard_state *state = &slot->default_guard;
	u64 baseline = state->status.baseline;

	if (window.figure <= state->status.limit) {
		/* A high baseline from a busy period would hide a bad model for ever, so it decays. */
		if (baseline != LAKEML_NO_FIGURE)
			set_baseline(slot, baseline - (baseline >> state->decay));
		reset_bad_windows(slot);
		return;
	}
	state->bad_windows++;
	if (slot->hook->effects_last) {
		/*
		 * Tolerate a model that is adapting to a new workload: one that improves by 10% per
		 * window.
		 */
		if (state->bad_windows >= PATIENCE &&
		    window.figure >= state->previous_figure - state->previous_figure / 10)
			lakeml_guard_trip(slot, LAKEML_FIGURE_HEALTH, window.figure, state->status.limit);
		state->previous_figure = window.figure;
		return;
	}
	/* Leave out the first bad window: the harm began partway through it, so its figure is too low. */
	if (state->bad_windows <= 2 || window.figure < state->lowest_bad_figure)
		state->lowest_bad_figure = window.figure;
	state->demand_per_second = window.demand_per_second;
	if (state->bad_windows >= state->patience && model_has_differed(slot))
		begin_check(slot);
}

bool lakeml_default_guard_is_on(const struct lakeml_slot *slot)
{
	bool has_own_limit = slot->guard.limits.window_ms &&
			     slot->guard.limits.limit[LAKEML_FIGURE_HEALTH] != LAKEML_NO_FIGURE;

	return lakeml_hook_health(slot->hook) && !slot->is_unguarded && !has_own_limit;
}

void lakeml_default_guard_tick(struct lakeml_slot *slot)
{
	u64 baseline = slot->default_guard.status.baseline;
	struct window window;

	slot->default_guard.baseline_expires = jiffies + msecs_to_jiffies(BASELINE_MS);
	if (time_before(jiffies, slot->default_guard.ends))
		return;
	if (slot->is_paused) {
		continue_check(slot);
		return;
	}
	if (demand_so_far(slot) < MIN_DEMAND)
		return;
	window = end_window(slot);
	if (baseline == LAKEML_NO_FIGURE && slot->mode == LAKEML_MODE_SHADOW)
		set_baseline(slot, window.figure);
	else if (slot->mode == LAKEML_MODE_SHADOW)
		set_baseline(slot, baseline - baseline / 4 + window.figure / 4);
	else if (lakeml_default_guard_is_on(slot))
		judge_window(slot, window);
}

void lakeml_default_guard_restart(struct lakeml_slot *slot)
{
	struct lakeml_guard_state *state = &slot->default_guard;

	if (!state->baseline_expires || time_after(jiffies, state->baseline_expires))
		set_baseline(slot, LAKEML_NO_FIGURE);
	state->status.figure = LAKEML_NO_FIGURE;
	state->patience = PATIENCE;
	state->decay = DECAY;
	state->lost_checks = 0;
	WRITE_ONCE(slot->is_paused, false);
	reset_bad_windows(slot);
	begin_window(slot, window_ms(slot));
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The offload policy of LAKE's figure 3. The batch size from which the worker is faster is measured
 * on real work: the first calls of each size are timed, some on the engine and then some on the
 * worker.
 */
#include "chooser.h"
#include "remote.h"

/* For calls longer than this, two timings are enough. */
#define LONG_NS		(100 * LAKEML_MILLION)
/* While the two sides' times are within this factor of each other, calls go on being timed. */
#define CLOSE		4
/* No handler in the worker answers sooner, so shorter work is never tried there. */
#define SHORT_NS	5000
#define FAILED_NS	(1ULL << 44)
/* A model counts as helping if it lowers the cost by one part in this many. */
#define MARGIN		50

enum { ENGINE, WORKER };

static unsigned long lock(struct lakeml_chooser *chooser)
{
	return chooser->lock ? chooser->lock(chooser) : 0;
}

static void unlock(struct lakeml_chooser *chooser, unsigned long flags)
{
	if (chooser->unlock)
		chooser->unlock(chooser, flags);
}

static void reset_timings(struct lakeml_chooser *chooser)
{
	memset(chooser->trials, 0, sizeof(chooser->trials));
	LAKEML_POKE(chooser->settled, 0);
	chooser->info.threshold = chooser->info.settings.threshold ?: LAKEML_NEVER;
}

const char *lakeml_chooser_set(struct lakeml_chooser *chooser, const struct lakeml_settings *settings)
{
	unsigned long flags;

	if (settings->rule > LAKEML_RULE_AUTO)
		return "there is no such policy";
	if (!settings->busy_percent || settings->busy_percent > 101)
		return "the busy percentage must be from 1 to 101";
	if (!settings->batch || settings->batch > LAKEML_MAX_BATCH || settings->wait_us > LAKEML_MILLION)
		return "a batch must hold from 1 to 4096, and wait a second at most";
	if (!settings->deadline_us || settings->period < 2)
		return "the deadline must be above 0, and the period above 1";
	flags = lock(chooser);
	chooser->info.settings = *settings;
	reset_timings(chooser);
	chooser->outcomes = chooser->sum = chooser->cost[0] = chooser->cost[1] = 0;
	chooser->info.uses_model = chooser->prefers_model = true;
	unlock(chooser, flags);
	return NULL;
}

static u32 octave_of(u32 count)
{
	return lakeml_min(31 - __builtin_clz(count | 1), LAKEML_OCTAVES - 1);
}

/* Return the threshold with the largest relative gain, over the sizes that both sides have run. */
static u32 best_threshold(const struct lakeml_chooser *chooser)
{
	u32 best = LAKEML_NEVER;
	s64 gain = 0, most = 0;
	int octave;

	for (octave = LAKEML_OCTAVES - 1; octave >= 0; octave--) {
		s64 engine = chooser->trials[octave][ENGINE].ns, worker = chooser->trials[octave][WORKER].ns;

		if (engine && worker)
			gain += (engine - worker) * 1024 / (engine < worker ? engine : worker);
		if (gain > most) {
			most = gain;
			best = 1U << octave;
		}
	}
	return best;
}

static bool are_close(const struct lakeml_trials *both)
{
	return both[ENGINE].ns < CLOSE * both[WORKER].ns && both[WORKER].ns < CLOSE * both[ENGINE].ns;
}

static void add_trial(struct lakeml_trials *trials, u64 ns)
{
	u32 at = trials->count;

	for (; at && trials->sorted[at - 1] > ns; at--)
		trials->sorted[at] = trials->sorted[at - 1];
	trials->sorted[at] = ns;
	if (++trials->count >= (trials->sorted[0] > LONG_NS && ns != FAILED_NS ? 2 : LAKEML_TRIALS))
		trials->ns = trials->sorted[(trials->count - 1) / 2];
}

static void record(struct lakeml_chooser *chooser, u32 count, u32 side, u64 took, bool failed)
{
	struct lakeml_trials *both = chooser->trials[octave_of(count)], *mine = &both[side], *other = &both[!side];
	u64 ns = failed ? FAILED_NS : (u64)lakeml_clamp((took << octave_of(count)) / (count ?: 1), 1, FAILED_NS);

	if (!mine->ns) {
		add_trial(mine, ns);
	} else if (other->ns) {
		/* The unused side's estimate drifts towards its best time, so that it gets another chance. */
		mine->ns = (3 * mine->ns + lakeml_min(ns, 2 * mine->ns)) / 4;
		other->ns = (31 * other->ns + lakeml_min(other->sorted[0], other->ns)) / 32;
	}
	chooser->info.threshold = chooser->info.settings.threshold ?: best_threshold(chooser);
	LAKEML_POKE(chooser->settled, 0);
}

static void count(struct lakeml_chooser *chooser, enum lakeml_side side, const struct lakeml_work *work)
{
	__atomic_fetch_add(&chooser->info.rows[side], work->count, __ATOMIC_RELAXED);
}

/*
 * Fill in all of @choice but the utilization, and return whether to time the call. The side is the
 * one to take if the worker's device is free.
 */
static bool fill_choice(struct lakeml_chooser *chooser, const struct lakeml_work *work, struct lakeml_choice *choice)
{
	u32 octave = octave_of(work->count);
	const struct lakeml_trials *trials = chooser->trials[octave];
	const struct lakeml_settings *settings = &chooser->info.settings;
	u64 epoch = LAKEML_PEEK(lakeml_link_epoch);
	bool measures, timed;

	if (epoch != chooser->epoch || work->model != chooser->model) {
		reset_timings(chooser);
		LAKEML_POKE(chooser->epoch, epoch);
		LAKEML_POKE(chooser->model, work->model);
	}
	choice->batch = work->count;
	choice->threshold = chooser->info.threshold;
	choice->has_worker = !!epoch;
	choice->in_flight = LAKEML_PEEK(lakeml_link.in_flight);
	choice->engine_ns = trials[ENGINE].ns;
	choice->worker_ns = trials[WORKER].ns;
	measures = epoch && work->engine && !settings->threshold &&
		   (!choice->engine_ns || (!choice->worker_ns && choice->engine_ns >= SHORT_NS));
	if (!chooser->info.uses_model)
		choice->side = LAKEML_SIDE_NONE;
	else if (settings->rule != LAKEML_RULE_AUTO)
		choice->side = settings->rule;
	else if (measures)
		choice->side = choice->engine_ns ? LAKEML_SIDE_WORKER : LAKEML_SIDE_ENGINE;
	else if (epoch && (work->count >= choice->threshold || (!work->engine && !settings->threshold)))
		choice->side = LAKEML_SIDE_WORKER;
	else
		choice->side = LAKEML_SIDE_ENGINE;
	timed = measures || (epoch && !settings->threshold && are_close(trials));
	if (!timed && choice->side == LAKEML_SIDE_ENGINE && work->engine && choice->threshold >= 2ULL << octave)
		LAKEML_POKE(chooser->settled, chooser->settled | 1U << octave);
	return timed;
}

/*
 * Return whether a call is overdue. Checking this makes a hung worker cost one deadline, not one
 * per batch.
 */
static bool is_stalled(void)
{
	if (LAKEML_PEEK(lakeml_link_overdue))
		lakeml_link_look();
	return LAKEML_PEEK(lakeml_link_overdue);
}

static noinline enum lakeml_side choose_and_run(struct lakeml_chooser *chooser, struct lakeml_work *work)
{
	unsigned long flags = lock(chooser);
	struct lakeml_settings settings = chooser->info.settings;
	struct lakeml_choice choice;
	bool timed = fill_choice(chooser, work, &choice), overruled = chooser->info.program;
	bool checks_utilization = settings.rule == LAKEML_RULE_AUTO && choice.side == LAKEML_SIDE_WORKER;
	u32 side, chosen;
	u64 took = 0;
	int err = 0;

	unlock(chooser, flags);
	choice.utilization = choice.has_worker && (checks_utilization || overruled) ? lakeml_usage() : 0;
	if (checks_utilization && choice.utilization >= settings.busy_percent * (LAKEML_MILLION / 100))
		choice.side = LAKEML_SIDE_ENGINE;
	side = chosen = overruled ? chooser->overrule(chooser, &choice) : choice.side;

	if (timed)
		took = lakeml_clock_ns();
	if (side == LAKEML_SIDE_WORKER)
		err = is_stalled() ? -EBUSY : work->worker(work, settings.deadline_us);
	if (err == -ETIMEDOUT)
		lakeml_usage_set(LAKEML_MILLION);
	if (err || side == LAKEML_SIDE_ENGINE)
		side = work->engine && !work->engine(work) ? LAKEML_SIDE_ENGINE : LAKEML_SIDE_NONE;
	if (timed)
		took = lakeml_clock_ns() - took;

	flags = lock(chooser);
	/* A full region or queue is temporary, and says nothing about the worker's speed. */
	if (timed && chosen != LAKEML_SIDE_NONE && err != -EBUSY && err != -ENOMEM)
		record(chooser, work->count, chosen == LAKEML_SIDE_WORKER, took, side != chosen);
	count(chooser, side, work);
	chooser->info.fallbacks += err ? work->count : 0;
	unlock(chooser, flags);
	return side;
}

/*
 * The engine's smallest calls take less time than choosing does, so sizes known to stay there take
 * no lock.
 */
enum lakeml_side lakeml_chooser_run(struct lakeml_chooser *chooser, struct lakeml_work *work)
{
	enum lakeml_side side;

	if (!(LAKEML_PEEK(chooser->settled) >> octave_of(work->count) & 1) || !work->engine ||
	    LAKEML_PEEK(chooser->epoch) != LAKEML_PEEK(lakeml_link_epoch) || LAKEML_PEEK(chooser->model) != work->model ||
	    LAKEML_PEEK(chooser->info.program) || !LAKEML_PEEK(chooser->info.uses_model))
		return choose_and_run(chooser, work);
	side = work->engine(work) ? LAKEML_SIDE_NONE : LAKEML_SIDE_ENGINE;
	count(chooser, side, work);
	return side;
}

/*
 * Record a decision's cost. Whole phases run with the model or without it, because one decision
 * changes the cost of the next. In each period, one window tries the option that is not preferred.
 */
void lakeml_chooser_outcome(struct lakeml_chooser *chooser, bool used_model, u64 cost)
{
	const struct lakeml_settings *settings = &chooser->info.settings;
	u64 mean, *kept = &chooser->cost[used_model];
	unsigned long flags;
	bool on_trial;

	if (!LAKEML_PEEK(settings->window))
		return;
	flags = lock(chooser);
	on_trial = used_model != chooser->prefers_model;
	if (!settings->window || used_model != chooser->info.uses_model)
		goto out;
	chooser->sum += cost;
	if (++chooser->outcomes < (u64)settings->window * (on_trial ? 1 : settings->period - 1))
		goto out;
	mean = chooser->sum / chooser->outcomes * 256 + chooser->sum % chooser->outcomes * 256 / chooser->outcomes;
	*kept = *kept ? (*kept + mean) / 2 : mean;
	chooser->sum = chooser->outcomes = 0;
	if (on_trial)
		chooser->prefers_model = chooser->cost[true] < chooser->cost[false] - chooser->cost[false] / MARGIN;
	LAKEML_POKE(chooser->info.uses_model, on_trial ? chooser->prefers_model : !chooser->prefers_model);
out:
	unlock(chooser, flags);
}

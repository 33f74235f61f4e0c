#include <stdint.h>
#include <stdlib.h>

#include "hedge.h"
#include "loop.h"
#include "route.h"
#include "ssd.h"
#include "tracker.h"

#define EVERY_DRIVE ((1U << LAKEML_LOOP_DRIVES) - 1)
/* The clock runs this far ahead of the caller's, because the tracker takes 0 for never. */
#define EPOCH 1

typedef bool infer_fn(const void *engine, const int64_t *rows, size_t count, int64_t *answers,
		      void *scratch);

/* One copy of a request, on its way to a drive or inside it. */
struct job {
	struct lakeml_request_state state;
	size_t request;
	u32 drive;
	/* The drive of its hedge, and the delay. */
	u32 second;
	s64 delay;
	bool is_sent, is_hedge;
	struct job *next_spare;
};

struct event {
	u64 time, order;
	struct job *job;
};

struct world {
	struct lakeml_loop *loop;
	struct lakeml_ssd ssd[LAKEML_LOOP_DRIVES];
	struct lakeml_tracker tracker[LAKEML_LOOP_DRIVES];
	/* A binary heap. Events at the same time happen in the order in which they were made. */
	struct event *events;
	size_t waiting, made;
	struct job *unused, *spare;
	s32 hedge_debt;
};

struct question {
	struct world *world;
	const struct lakeml_request_state *request;
	u64 now, charged;
};

static bool before(const struct event *a, const struct event *b)
{
	return a->time != b->time ? a->time < b->time : a->order < b->order;
}

static void schedule(struct world *world, struct job *job, u64 time)
{
	struct event event = { time, world->made++, job }, *heap = world->events;
	size_t at = world->waiting++;

	for (; at && before(&event, &heap[(at - 1) / 2]); at = (at - 1) / 2)
		heap[at] = heap[(at - 1) / 2];
	heap[at] = event;
}

static struct event take_first(struct world *world)
{
	struct event *heap = world->events, first = heap[0], last = heap[--world->waiting];
	size_t at = 0, child;

	for (; (child = 2 * at + 1) < world->waiting; at = child) {
		child += child + 1 < world->waiting && before(&heap[child + 1], &heap[child]);
		if (!before(&heap[child], &last))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return first;
}

static struct job *new_job(struct world *world, size_t i, u32 drive)
{
	const struct lakeml_loop *loop = world->loop;
	struct job *job = world->spare ? world->spare : world->unused++;

	world->spare = job->next_spare;
	*job = (struct job){ { loop->offset[i], loop->size[i], loop->is_read[i] }, i, drive,
			     .delay = LAKEML_NO_HEDGE };
	return job;
}

static u64 submit(struct lakeml_ssd *ssd, const struct lakeml_request_state *request, u64 now)
{
	return lakeml_ssd_submit(ssd, now, request->offset, request->size, request->is_read);
}

/* Return how long it takes to copy a read's private pages to the caller. */
static u64 copy_ns(const struct lakeml_loop *loop, u64 size)
{
	return size * 1000 / loop->copy_mbps + (size > LAKEML_INLINE_COPY_BYTES ? loop->wake_ns : 0);
}

static void send_job(struct world *world, struct job *job, u64 now)
{
	struct lakeml_loop *loop = world->loop;
	u64 done = submit(&world->ssd[job->drive], &job->state, now);
	bool is_private = job->is_hedge || job->delay != LAKEML_NO_HEDGE;
	size_t i = job->request, row = loop->sent++;
	u64 latency = done - EPOCH - loop->due[i] + (is_private ? copy_ns(loop, job->state.size) : 0);
	u64 hedge_at = now + (job->delay > 0 ? job->delay + loop->wake_ns : 0);

	lakeml_tracker_issue(&world->tracker[job->drive], &job->state, now);
	job->is_sent = true;
	schedule(world, job, done);

	/* A read ends with its first copy, and a write with its last. No copy is cancelled. */
	loop->latency[i] = job->is_hedge ? lakeml_min(loop->latency[i], latency) :
					   lakeml_max(loop->latency[i], latency);
	loop->sent_request[row] = i;
	loop->sent_drive[row] = job->drive;
	loop->sent_at[row] = now - EPOCH;
	loop->sent_latency[row] = done - now;
	loop->sent_is_hedge[row] = job->is_hedge;

	/* Only the timers that will go off are set. */
	if (job->delay != LAKEML_NO_HEDGE && done > hedge_at) {
		struct job *hedge = new_job(world, i, job->second);

		hedge->is_hedge = true;
		schedule(world, hedge, hedge_at);
	}
}

static void run_until(struct world *world, u64 time)
{
	while (world->waiting && world->events[0].time <= time) {
		struct event event = take_first(world);
		struct job *job = event.job;

		if (job->is_sent) {
			lakeml_tracker_complete(&world->tracker[job->drive], &job->state, event.time);
		} else if (!job->is_hedge || lakeml_may_hedge(world->hedge_debt)) {
			world->hedge_debt += job->is_hedge ? LAKEML_HEDGE_DEBT : 0;
			send_job(world, job, event.time);
			continue;
		}
		job->next_spare = world->spare;
		world->spare = job;
	}
}

static struct lakeml_prediction infer(struct question *question, const struct lakeml_loop_judge *judge,
				      u32 drive)
{
	const struct lakeml_tracker *tracker = &question->world->tracker[drive];
	s64 features[LAKEML_IO_FEATURES], value;

	if (!judge->infer || !lakeml_tracker_ready(tracker))
		return (struct lakeml_prediction){ LAKEML_NO_PREDICTION };
	lakeml_tracker_features(tracker, question->request, question->now, features);
	for (size_t i = 0; i < judge->inputs; i++) {
		s64 feature = features[judge->chosen[i]];

		if (__builtin_mul_overflow(feature, judge->factor[i], &value))
			value = feature < 0 ? -S64_MAX : S64_MAX;
		judge->row[i] = value;
	}
	((infer_fn *)judge->infer)((void *)judge->engine, judge->row, 1, judge->answers, judge->scratch);
	question->charged += judge->charge_ns;
	if (judge->answers[0] == LAKEML_MISSING)
		return (struct lakeml_prediction){ LAKEML_NO_PREDICTION };
	return (struct lakeml_prediction){ judge->is_regression ? LAKEML_HOW_SLOW : LAKEML_IS_SLOW,
					judge->answers[0] };
}

static struct lakeml_prediction ask_model(void *context, u32 whose, u32 drive)
{
	struct question *question = context;

	return infer(question, &question->world->loop->judge[whose], drive);
}

static struct lakeml_prediction ask_heuristic(void *context, u32 whose, u32 drive)
{
	const struct question *question = context;
	const struct world *world = question->world;

	return lakeml_rate(world->loop->heuristic, &world->tracker[drive], question->now);
}

static struct lakeml_prediction ask_the_drive(void *context, u32 whose, u32 drive)
{
	const struct question *question = context;
	struct lakeml_ssd copy = question->world->ssd[drive];

	return (struct lakeml_prediction){ LAKEML_HOW_SLOW,
					submit(&copy, question->request, question->now) };
}

static struct lakeml_route choose_route(struct question *question, u32 home)
{
	const struct lakeml_loop *loop = question->world->loop;

	if (loop->judge[home].infer)
		return lakeml_route(EVERY_DRIVE, home, ask_model, question);
	if (loop->heuristic > LAKEML_RANDOM)
		return lakeml_route(EVERY_DRIVE, home, ask_heuristic, question);
	if (loop->heuristic == LAKEML_LOOP_CLAIRVOYANT)
		return lakeml_route(EVERY_DRIVE, home, ask_the_drive, question);
	return lakeml_route_to(EVERY_DRIVE, home);
}

static s64 choose_delay(struct question *question, u32 drive)
{
	const struct lakeml_loop *loop = question->world->loop;
	struct lakeml_hedge_rule rule = { loop->has_hedge_rule, loop->hedge_us, loop->hedge_us_per_mib };
	struct lakeml_prediction action = infer(question, &loop->hedge_judge, drive);
	s64 delay = lakeml_rule_delay(&rule, question->request->size);

	/* As in the module, the rule stands if the model agrees with it, or names no action. */
	if (!action.kind || action.value >= LAKEML_HEDGE_ACTIONS || action.value == lakeml_action_for(delay))
		return delay;
	return lakeml_action_delay(action.value);
}

/* Returns when the read is sent. */
static u64 read_arrives(struct world *world, size_t i, u64 now)
{
	const struct lakeml_loop *loop = world->loop;
	struct job *job = new_job(world, i, loop->home[i]);
	struct question question = { world, &job->state, now };
	struct lakeml_route route = choose_route(&question, job->drive);

	world->hedge_debt = lakeml_debt_after_read(world->hedge_debt, loop->hedge_percent);
	job->drive = route.first;
	job->second = route.second;
	job->delay = choose_delay(&question, route.first);
	if (question.charged)
		schedule(world, job, now + question.charged);
	else
		send_job(world, job, now);
	if (loop->heuristic == LAKEML_LOOP_ORACLE)
		loop->latency[i] = lakeml_ssd_fastest_read(loop->offset[i], loop->size[i]);
	return now + question.charged;
}

static u64 write_arrives(struct world *world, size_t i, u64 now)
{
	for (u32 drive = 0; drive < LAKEML_LOOP_DRIVES; drive++)
		if (world->loop->mirrors_writes || drive == world->loop->home[i])
			send_job(world, new_job(world, i, drive), now);
	return now;
}

const int64_t lakeml_loop_piece_bytes = LAKEML_PIECE_BYTES;
const int64_t lakeml_loop_inline_copy_bytes = LAKEML_INLINE_COPY_BYTES;
const int64_t lakeml_loop_actions = LAKEML_HEDGE_ACTIONS;
const int64_t lakeml_loop_hedge_percent = LAKEML_HEDGE_PERCENT;

int64_t lakeml_loop_action_delay(int64_t action)
{
	return lakeml_action_delay(action);
}

int lakeml_loop_run(struct lakeml_loop *loop)
{
	/* Allocate for the worst case. Only entries that are in flight together are touched. */
	size_t most = loop->most + 1;
	struct job *jobs = calloc(most, sizeof(*jobs));
	struct world world = { loop, .events = calloc(most, sizeof(struct event)), .unused = jobs };
	int result = jobs && world.events ? 0 : -1;
	u64 now = 0, sent = 0;

	for (u32 drive = 0; drive < LAKEML_LOOP_DRIVES; drive++)
		lakeml_ssd_init(&world.ssd[drive], loop->seed * LAKEML_LOOP_DRIVES + drive);
	loop->sent = 0;
	for (size_t i = 0; !result && i < loop->count; i++) {
		/* As in the module, a piece of a request is routed once the one before it is sent. */
		now = i && loop->due[i] == loop->due[i - 1] ? sent : lakeml_max(now, loop->due[i] + EPOCH);
		run_until(&world, now);
		loop->latency[i] = 0;
		sent = loop->is_read[i] ? read_arrives(&world, i, now) : write_arrives(&world, i, now);
	}
	run_until(&world, UINT64_MAX);
	free(world.events);
	free(jobs);
	return result;
}

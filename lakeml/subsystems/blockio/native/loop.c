#include <stdint.h>
#include <stdlib.h>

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
	bool is_sent;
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
	*job = (struct job){ { loop->offset[i], loop->size[i], loop->is_read[i] }, i, drive };
	return job;
}

static u64 submit(struct lakeml_ssd *ssd, const struct lakeml_request_state *request, u64 now)
{
	return lakeml_ssd_submit(ssd, now, request->offset, request->size, request->is_read);
}

/* Returns when the job will be done. */
static u64 send_job(struct world *world, struct job *job, u64 now)
{
	struct lakeml_loop *loop = world->loop;
	u64 done = submit(&world->ssd[job->drive], &job->state, now);
	size_t i = job->request, row = loop->sent++;

	lakeml_tracker_issue(&world->tracker[job->drive], &job->state, now);
	job->is_sent = true;
	schedule(world, job, done);

	loop->latency[i] = lakeml_min(loop->latency[i], done - EPOCH - loop->due[i]);
	loop->sent_request[row] = i;
	loop->sent_drive[row] = job->drive;
	loop->sent_at[row] = now - EPOCH;
	loop->sent_latency[row] = done - now;
	return done;
}

static void run_until(struct world *world, u64 time)
{
	while (world->waiting && world->events[0].time <= time) {
		struct event event = take_first(world);
		struct job *job = event.job;

		if (!job->is_sent) {
			send_job(world, job, event.time);
			continue;
		}
		lakeml_tracker_complete(&world->tracker[job->drive], &job->state, event.time);
		job->next_spare = world->spare;
		world->spare = job;
	}
}

static struct lakeml_prediction ask(void *context, u32 whose, u32 drive)
{
	struct question *question = context;
	const struct lakeml_loop_judge *judge = &question->world->loop->judge[whose];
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
	return (struct lakeml_prediction){ judge->is_regression ? LAKEML_HOW_SLOW : LAKEML_IS_SLOW,
					judge->answers[0] };
}

/* The two rules that need no model rate the drives as a regression would, in no time. */
static struct lakeml_prediction ask_pending(void *context, u32 whose, u32 drive)
{
	const struct question *question = context;

	return (struct lakeml_prediction){ LAKEML_HOW_SLOW,
					lakeml_tracker_pending(&question->world->tracker[drive]) };
}

static struct lakeml_prediction ask_oracle(void *context, u32 whose, u32 drive)
{
	const struct question *question = context;
	struct lakeml_ssd copy = question->world->ssd[drive];

	return (struct lakeml_prediction){ LAKEML_HOW_SLOW,
					submit(&copy, question->request, question->now) };
}

static void arrive(struct world *world, size_t i, u64 now)
{
	static lakeml_predict_fn *const askers[] = {
		[LAKEML_LOOP_LEAST_PENDING] = ask_pending,
		[LAKEML_LOOP_MODELS] = ask,
		[LAKEML_LOOP_ORACLE] = ask_oracle,
	};
	const struct lakeml_loop *loop = world->loop;
	u32 home = loop->home[i];
	struct job *job = new_job(world, i, home);
	struct question question = { world, &job->state, now };
	u64 hedge_at = now + loop->hedge_after_ns[home], done;

	loop->latency[i] = S64_MAX;
	if (loop->is_read[i] && askers[loop->rule])
		job->drive = lakeml_route(EVERY_DRIVE, home, askers[loop->rule], &question);
	if (question.charged) {
		schedule(world, job, now + question.charged);
		return;
	}
	done = send_job(world, job, now);
	/* Only the timers that will go off are set. */
	if (loop->is_read[i] && loop->rule == LAKEML_LOOP_HEDGE && done > hedge_at)
		schedule(world, new_job(world, i, lakeml_next_replica(EVERY_DRIVE, home)), hedge_at);
}

int lakeml_loop_run(struct lakeml_loop *loop)
{
	/* Allocate for the worst case. Only entries that are in flight together are touched. */
	size_t most = 2 * loop->count + 1;
	struct job *jobs = calloc(most, sizeof(*jobs));
	struct world world = { loop, .events = calloc(most, sizeof(struct event)), .unused = jobs };
	int result = jobs && world.events ? 0 : -1;

	for (u32 drive = 0; drive < LAKEML_LOOP_DRIVES; drive++)
		lakeml_ssd_init(&world.ssd[drive], loop->seed * LAKEML_LOOP_DRIVES + drive);
	loop->sent = 0;
	for (size_t i = 0; !result && i < loop->count; i++) {
		run_until(&world, loop->due[i] + EPOCH);
		arrive(&world, i, loop->due[i] + EPOCH);
	}
	run_until(&world, UINT64_MAX);
	free(world.events);
	free(jobs);
	return result;
}

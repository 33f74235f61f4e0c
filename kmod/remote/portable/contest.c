// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Times an application on the engine, on the worker and under the policy; or the channel alone. */
#include "../../portable/engine.h"
#include "chooser.h"
#include "remote.h"

/* Rows that the engine takes in one FPU section. */
#define CHUNK 64

struct contest {
	struct lakeml_work work;
	const struct lakeml_contest *job;
	const char *items, *data, *columns;
	const char *batch;		/* its items */
	char *output;
	size_t output_size;		/* for one item */
	/* What is in the region, and on the worker's device, beforehand. */
	struct lakeml_buffer *references, *input;
	u64 staged;
	struct lakeml_engine engine;
	s64 *answers;
	struct lakeml_chooser chooser[LAKEML_RULE_AUTO + 1][2];
};

static int infer_on_engine(struct lakeml_work *work)
{
	struct contest *c = (struct contest *)work;
	const struct lakeml_net *net = &c->engine.net;
	u32 done, count, i;

	for (done = 0; done < work->count; done += count) {
		count = lakeml_min(work->count - done, CHUNK);
		lakeml_engine_infer(&c->engine, (const s64 *)c->batch + (size_t)done * net->inputs, count, c->answers,
				    c->answers + CHUNK * (1 + net->outputs));
		for (i = 0; i < count; i++)
			((s64 *)c->output)[done + i] = c->answers[i * (1 + net->outputs)];
		if (count == CHUNK && !lakeml_relax())
			return -EINTR;
	}
	return 0;
}

static struct lakeml_buffer *shared_copy(const void *data, size_t size)
{
	struct lakeml_buffer *buffer = lakeml_buffer_get(size);

	if (buffer)
		memcpy(buffer->data, data, size);
	return buffer;
}

static struct lakeml_buffer *batch_copy(struct contest *c)
{
	return shared_copy(c->batch, (size_t)c->work.count * c->job->item_size);
}

static int infer_on_worker(struct lakeml_work *work, u32 timeout_us)
{
	struct contest *c = (struct contest *)work;
	struct lakeml_buffer *rows = c->staged ? NULL : batch_copy(c);
	struct lakeml_buffer *decisions = lakeml_buffer_get(work->count * sizeof(s64));
	int err = -ENOMEM;

	if (decisions && (rows || c->staged))
		err = lakeml_classify(LAKEML_WITHIN(timeout_us), c->job->model, c->columns, rows, c->staged, decisions, NULL);
	if (!err)
		memcpy(c->output, decisions->data, decisions->size);
	lakeml_buffer_put(rows);
	lakeml_buffer_put(decisions);
	return err;
}

static struct lakeml_search search_of(const struct contest *c)
{
	return (struct lakeml_search){
		(const s16 *)c->data, (const s16 *)c->batch, c->job->data_size / c->job->item_size, c->work.count,
		c->job->item_size / sizeof(s16), c->job->k, (u32 *)c->output, c->references, c->staged
	};
}

static int search_on_engine(struct lakeml_work *work)
{
	struct lakeml_search search = search_of((struct contest *)work);

	return lakeml_search_here(&search);
}

static int search_on_worker(struct lakeml_work *work, u32 timeout_us)
{
	struct lakeml_search search = search_of((struct contest *)work);

	return lakeml_search_there(&search, timeout_us);
}

static int encrypt_on_engine(struct lakeml_work *work)
{
	struct contest *c = (struct contest *)work;

	return lakeml_link_gcm(memcpy(c->output, c->batch, work->count * c->output_size), work->count * c->output_size);
}

/* With staged input, the same records are encrypted in place on every call. */
static int encrypt_on_worker(struct lakeml_work *work, u32 timeout_us)
{
	struct contest *c = (struct contest *)work;
	struct lakeml_buffer *records = c->input ?: batch_copy(c);
	int err = -ENOMEM;
	u32 i;

	for (i = 0; c->input && i < work->count; i++)
		((struct lakeml_gcm *)((char *)records->data + i * c->output_size))->state = LAKEML_SEAL_ENCRYPT;
	if (records)
		err = lakeml_aes_gcm(LAKEML_WITHIN(timeout_us), records);
	if (!c->input && !err)
		memcpy(c->output, records->data, records->size);
	if (!c->input)
		lakeml_buffer_put(records);
	return err;
}

struct ping {
	struct lakeml_remote how, waiter;
};

static void ping_done(struct lakeml_remote *how, int result)
{
	struct lakeml_remote *waiter = &((struct ping *)how)->waiter;

	waiter->result = result;
	__atomic_store_n(&waiter->finished, true, __ATOMIC_RELEASE);
	lakeml_link_wake();
}

/* Time pings: synchronous ones in a staged round, and otherwise asynchronous ones, with the time to send. */
static int time_pings(struct contest *c, const struct lakeml_round *round, struct lakeml_lap *lap)
{
	u32 timeout_us = c->job->settings.deadline_us, i;
	int err = 0;

	for (i = 0; i < round->calls && !err && round->staged; i++)
		err = lakeml_ping(LAKEML_WITHIN(timeout_us), round->batch, NULL);
	for (i = 0; i < round->calls && !err && !round->staged; i++) {
		struct ping ping = { { timeout_us, ping_done } };
		u64 received_ns = 0, start = lakeml_clock_ns();

		err = lakeml_ping(&ping.how, round->batch, &received_ns);
		lap->sent_ns += lakeml_clock_ns() - start;
		while (!err && !lakeml_link_wait(&ping.waiter))
			lakeml_link_pause(1000);
		err = err ?: ping.waiter.result;
		lap->heard_ns += received_ns - start;
	}
	return err;
}

static int stage(struct contest *c)
{
	u32 timeout_us = c->job->settings.deadline_us;
	struct lakeml_search search;
	int err;

	if (c->job->job != LAKEML_JOB_KNN && !(c->input = batch_copy(c)))
		return -ENOMEM;
	if (c->job->job == LAKEML_JOB_GCM)
		return 0;
	err = lakeml_stage(LAKEML_WITHIN(timeout_us), c->input ?: c->references, &c->staged);
	if (err || c->input)
		return err;
	/* The worker prepares references at the first search. */
	search = search_of(c);
	search.count = 1;
	return lakeml_search_there(&search, timeout_us);
}

static int run_round(struct contest *c, const struct lakeml_round *round, struct lakeml_lap *lap)
{
	struct lakeml_chooser *chooser = &c->chooser[round->rule][round->staged];
	u64 fallbacks = chooser->info.fallbacks;
	int err = 0;
	u32 i, at = 0;

	c->work.count = round->batch;
	c->batch = c->items;
	if (round->staged && c->job->job != LAKEML_JOB_PING)
		err = stage(c);
	lakeml_link_pause(round->pause_us);
	lap->start_ns = lakeml_clock_ns();
	if (c->job->job == LAKEML_JOB_PING)
		err = time_pings(c, round, lap);
	for (i = 0; i < round->calls && !err && c->job->job != LAKEML_JOB_PING; i++) {
		c->batch = c->items + (size_t)at * c->job->item_size;
		at = at + 2 * round->batch > c->job->items ? 0 : at + round->batch;
		/* The two fixed sides bypass the chooser, so that the policy's own overhead shows. */
		if (round->rule == LAKEML_RULE_ENGINE) {
			err = c->work.engine(&c->work);
		} else if (round->rule == LAKEML_RULE_WORKER) {
			err = c->work.worker(&c->work, c->job->settings.deadline_us);
			lap->on_worker++;
		} else {
			lap->on_worker += lakeml_chooser_run(chooser, &c->work) == LAKEML_SIDE_WORKER;
		}
	}
	lap->ns = lakeml_clock_ns() - lap->start_ns;
	lap->fallbacks = (chooser->info.fallbacks - fallbacks) / (round->batch ?: 1);
	lap->threshold = chooser->info.threshold;
	lap->utilization = LAKEML_PEEK(lakeml_link.utilization);
	if (c->staged)
		lakeml_unstage(LAKEML_WITHIN(c->job->settings.deadline_us), c->staged);
	lakeml_buffer_put(c->input);
	c->staged = 0;
	c->input = NULL;
	return err;
}

static int set_up(struct contest *c, const char **why)
{
	const struct lakeml_contest *job = c->job;
	struct lakeml_settings settings = job->settings;
	int err;

	settings.rule = LAKEML_RULE_AUTO;
	*why = lakeml_chooser_set(&c->chooser[LAKEML_RULE_AUTO][0], &settings) ?:
	       lakeml_chooser_set(&c->chooser[LAKEML_RULE_AUTO][1], &settings);
	if (*why)
		return -EINVAL;
	*why = "there is not enough memory, or the region is too small";
	switch (job->job) {
	case LAKEML_JOB_PING:
		return 0;
	case LAKEML_JOB_MODEL:
		c->work = (struct lakeml_work){ .engine = infer_on_engine, .worker = infer_on_worker };
		c->output_size = sizeof(s64);
		err = lakeml_engine_init(&c->engine, c->data, job->data_size, LAKEML_PATH_BEST, LAKEML_MAX_COST, why);
		if (err)
			return err;
		c->answers = lakeml_alloc(CHUNK * (1 + c->engine.net.outputs) * sizeof(s64) +
					  lakeml_engine_scratch(&c->engine, CHUNK));
		*why = "the rows do not fit the model, or there is not enough memory";
		return c->answers && job->item_size == c->engine.net.inputs * sizeof(s64) ? 0 : -EINVAL;
	case LAKEML_JOB_KNN:
		c->work = (struct lakeml_work){ .engine = search_on_engine, .worker = search_on_worker };
		c->output_size = (size_t)job->k * sizeof(u32);
		c->references = shared_copy(c->data, job->data_size);
		return !c->references ? -ENOMEM : !job->item_size || job->item_size % sizeof(s16) ? -EINVAL : 0;
	case LAKEML_JOB_GCM:
		c->work = (struct lakeml_work){ .engine = encrypt_on_engine, .worker = encrypt_on_worker };
		c->output_size = job->item_size;
		return job->item_size >= sizeof(struct lakeml_gcm) && job->item_size % 8 == 0 ? 0 : -EINVAL;
	default:
		*why = "there is no such job";
		return -EINVAL;
	}
}

/* Locate the job's parts in the input, and return whether they fit. */
static bool lay_out(struct contest *c, size_t in_size)
{
	const struct lakeml_contest *job = c->job;
	u64 items, data, columns;

	if (in_size < sizeof(*job) || (u64)job->items * job->item_size > in_size)
		return false;
	items = sizeof(*job) + (u64)job->rounds * sizeof(struct lakeml_round);
	data = items + ALIGN((u64)job->items * job->item_size, 8);
	columns = data + ALIGN((u64)job->data_size, 8);
	if (!job->columns_size || columns + job->columns_size > in_size)
		return false;
	c->items = (const char *)job + items;
	c->data = (const char *)job + data;
	c->columns = (const char *)job + columns;
	return !c->columns[job->columns_size - 1] && memchr(job->model, 0, sizeof(job->model));
}

static bool is_valid_round(const struct contest *c, const struct lakeml_round *round, size_t room)
{
	if (round->staged > 1 || round->rule == LAKEML_RULE_NONE || round->rule > LAKEML_RULE_AUTO ||
	    round->pause_us > LAKEML_MILLION || round->calls > LAKEML_MILLION)
		return false;
	return c->job->job == LAKEML_JOB_PING ||
	       (round->batch && round->batch <= c->job->items && round->batch <= room / (c->output_size ?: 1));
}

/* Returns how many rounds it has run. @out must be zeros. */
int lakeml_contest(const void *in, size_t in_size, void *out, size_t out_size, const char **why)
{
	const struct lakeml_contest *job = in;
	const struct lakeml_round *rounds = (const void *)(job + 1);
	struct contest *c = lakeml_alloc(sizeof(*c));
	struct lakeml_lap *laps = out;
	u64 end;
	int err = -EINVAL;
	u32 done = 0;

	*why = "there is not enough memory";
	if (!c)
		return -ENOMEM;
	c->job = job;
	*why = "the job is truncated, or its answer has no room";
	if (!lay_out(c, in_size) || out_size / sizeof(*laps) < job->rounds)
		goto out;
	c->output = (char *)(laps + job->rounds);
	err = set_up(c, why);
	for (end = lakeml_clock_ns() + (u64)job->limit_ms * LAKEML_MILLION;
	     !err && done < job->rounds && lakeml_clock_ns() < end; done++) {
		bool is_valid = is_valid_round(c, &rounds[done], out_size - job->rounds * sizeof(*laps));

		*why = is_valid ? "a call failed" : "a round does not fit the job";
		err = !is_valid ? -EINVAL : !lakeml_relax() ? -EINTR : run_round(c, &rounds[done], &laps[done]);
	}
out:
	lakeml_buffer_put(c->references);
	lakeml_engine_destroy(&c->engine);
	lakeml_free(c->answers);
	lakeml_free(c);
	return err > 0 ? -EIO : err ?: (int)done;
}

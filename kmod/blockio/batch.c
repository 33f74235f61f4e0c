// SPDX-License-Identifier: GPL-2.0
/*
 * Reads that wait to be routed together, so that the worker can be asked. Routing may take several
 * questions in turn, so each round asks the next one for every read that still has one.
 */
#include <linux/slab.h>

#include "mirror.h"

#define MOST 256

struct batch {
	struct job *jobs[MOST], *asked[MOST];
	struct lakeml_verdict verdicts[MOST];
	s64 rows[MOST][LAKEML_IO_FEATURES];
};

struct recall {
	struct job *job;
	bool lacks;
	u32 judge, index;
};

static struct lakeml_opinion recall(void *context, u32 judge, u32 index)
{
	struct recall *r = context;

	if (r->job->heard & BIT(index))
		return r->job->opinions[index];
	if (!r->lacks)
		*r = (struct recall){ r->job, true, judge, index };
	return (struct lakeml_opinion){ LAKEML_NO_OPINION };
}

/* Returns whether there was anything to ask. */
static bool round_of_questions(struct batch *batch, u32 jobs)
{
	struct recall first = {};
	u32 count = 0, i;

	for (i = 0; i < jobs; i++) {
		struct job *job = batch->jobs[i];
		struct recall r = { job };

		lakeml_route(job->readable, job->home, recall, &r);
		if (!first.lacks)
			first = r;
		if (!r.lacks || r.judge != first.judge || r.index != first.index)
			continue;
		job->heard |= BIT(r.index);
		job->opinions[r.index].kind = LAKEML_NO_OPINION;
		if (mirror_question(job, r.judge, r.index, batch->rows[count]))
			batch->asked[count++] = job;
	}
	if (count && lakeml_service_ask(first.job->mirror->replica[first.judge].service, batch->rows[0], count,
					batch->verdicts) != LAKEML_SIDE_NONE)
		for (i = 0; i < count; i++)
			batch->asked[i]->opinions[first.index] =
				mirror_opinion(batch->asked[i], first.index, &batch->verdicts[i]);
	return first.lacks;
}

static void flush(void *context, u32 left)
{
	struct replica *home = context;
	struct batch *batch = home->batch;
	u32 count, i;

	for (; left; left -= count) {
		count = min_t(u32, left, MOST);
		spin_lock_irq(&home->lock);
		for (i = 0; i < count; i++) {
			batch->jobs[i] = list_first_entry(&home->waiting, struct job, link);
			list_del(&batch->jobs[i]->link);
		}
		spin_unlock_irq(&home->lock);
		while (round_of_questions(batch, count))
			;
		for (i = 0; i < count; i++) {
			struct job *job = batch->jobs[i];

			mirror_read(job, lakeml_route(job->readable, job->home, recall, &(struct recall){ job }));
		}
	}
}

void batch_add(struct replica *home, struct job *job)
{
	unsigned long flags;

	spin_lock_irqsave(&home->lock, flags);
	list_add_tail(&job->link, &home->waiting);
	spin_unlock_irqrestore(&home->lock, flags);
	lakeml_service_queue(home->service);
}

int batch_init(struct replica *replica)
{
	INIT_LIST_HEAD(&replica->waiting);
	replica->batch = kvmalloc(sizeof(*replica->batch), GFP_KERNEL);
	if (!replica->batch)
		return -ENOMEM;
	replica->service = lakeml_service_create(replica->name, LAKEML_RULE_ENGINE, &replica->hook, flush, replica);
	return PTR_ERR_OR_ZERO(replica->service);
}

void batch_exit(struct replica *replica)
{
	if (!IS_ERR_OR_NULL(replica->service))
		lakeml_service_destroy(replica->service);
	kvfree(replica->batch);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * Routes reads in batches, so that the worker can run the model. Routing one read may need several
 * predictions in sequence, so each round computes one (model, replica) pair for all reads that need
 * it next.
 */
#include <linux/slab.h>

#include "mirror.h"

#define MAX_BATCH 256

struct batch {
	struct job *jobs[MAX_BATCH], *asked[MAX_BATCH];
	struct lakeml_verdict verdicts[MAX_BATCH];
	s64 rows[MAX_BATCH][LAKEML_IO_FEATURES];
};

/* The first prediction that routing a read needed and did not have. */
struct lookup {
	struct job *job;
	bool is_missing;
	u32 predictor, index;
};

static struct lakeml_prediction cached_prediction(void *context, u32 predictor, u32 index)
{
	struct lookup *r = context;

	if (r->job->predicted & BIT(index))
		return r->job->predictions[index];
	if (!r->is_missing)
		*r = (struct lookup){ r->job, true, predictor, index };
	return (struct lakeml_prediction){ LAKEML_NO_PREDICTION };
}

/* Compute one round of missing predictions. Returns false if none was missing. */
static bool predict_round(struct batch *batch, u32 jobs)
{
	struct lookup first = {};
	u32 count = 0, i;

	for (i = 0; i < jobs; i++) {
		struct job *job = batch->jobs[i];
		struct lookup r = { job };

		lakeml_route(job->readable, job->home, cached_prediction, &r);
		if (!first.is_missing)
			first = r;
		if (!r.is_missing || r.predictor != first.predictor || r.index != first.index)
			continue;
		job->predicted |= BIT(r.index);
		job->predictions[r.index].kind = LAKEML_NO_PREDICTION;
		if (mirror_features(job, r.predictor, r.index, batch->rows[count]))
			batch->asked[count++] = job;
	}
	if (count && lakeml_service_ask(first.job->mirror->replica[first.predictor].service, batch->rows[0], count,
					batch->verdicts) != LAKEML_SIDE_NONE)
		for (i = 0; i < count; i++)
			batch->asked[i]->predictions[first.index] =
				mirror_prediction(batch->asked[i], first.index, &batch->verdicts[i]);
	return first.is_missing;
}

static void flush(void *context, u32 left)
{
	struct replica *home = context;
	struct batch *batch = home->batch;
	u32 count, i;

	for (; left; left -= count) {
		count = min_t(u32, left, MAX_BATCH);
		spin_lock_irq(&home->lock);
		for (i = 0; i < count; i++) {
			batch->jobs[i] = list_first_entry(&home->waiting, struct job, link);
			list_del(&batch->jobs[i]->link);
		}
		spin_unlock_irq(&home->lock);
		while (predict_round(batch, count))
			;
		for (i = 0; i < count; i++) {
			struct job *job = batch->jobs[i];

			mirror_read(job, lakeml_route(job->readable, job->home, cached_prediction,
						      &(struct lookup){ job }));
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

// SPDX-License-Identifier: GPL-2.0
/* One replica's tracker, slot and registry. */
#include <linux/ktime.h>
#include <linux/math64.h>
#include <linux/slab.h>

#include "mirror.h"

/* A vector describes a finished request: its features at submission, followed by these. */
enum { SUBMIT = LAKEML_IO_FEATURES, LATENCY, OFFSET, FAILED, DEVICE, LABEL, SCORED, KEYS };
static const char *const outcome_names[] = {
	"submit_ns", "latency_ns", "offset_bytes", "failed", "device", "label", "scored"
};

static int score(const struct lakeml_classifier *self, const struct lakeml_registry *registry,
		 const void *batch, u32 count, s64 *scores)
{
	struct replica *replica = container_of(self, struct replica, classifier);
	struct lakeml_verdict verdict;

	for (; count; count--, batch += lakeml_vector_size(registry)) {
		/* Each feature is one word with one entry, so they lie in the hook's order. */
		if (!lakeml_hook_ask(&replica->hook, lakeml_vector_bytes(registry, batch, 0, 0), &verdict) &&
		    !verdict.binding)
			return -ENODATA;
		*scores++ = verdict.decision;
	}
	return 0;
}

static void read_latency(struct lakeml_hook *hook, struct lakeml_total *total)
{
	struct replica *replica = container_of(hook, struct replica, hook);

	total->count += atomic64_xchg(&replica->home_reads, 0);
	total->sum += atomic64_xchg(&replica->home_ns, 0);
}

static struct lakeml_registry *create_registry(const char *name, u32 window)
{
	struct lakeml_feature *schema = kcalloc(KEYS, sizeof(*schema), GFP_KERNEL);
	struct lakeml_registry *registry;
	u32 i;

	if (!schema)
		return ERR_PTR(-ENOMEM);
	for (i = 0; i < KEYS; i++)
		schema[i] = (struct lakeml_feature){
			i < SUBMIT ? lakeml_io_feature_names[i] : outcome_names[i - SUBMIT], sizeof(s64), 1
		};
	registry = lakeml_create_registry(name, "blockio", schema, KEYS, window);
	kfree(schema);
	return registry;
}

int replica_init(struct mirror *mirror, u32 index)
{
	struct replica *replica = &mirror->replica[index];
	char name[sizeof(replica->name)];
	int err;

	spin_lock_init(&replica->lock);
	replica->slowdown = mirror->slowdown;
	if (snprintf(name, sizeof(name), "%s.%u", mirror->name, index) >= sizeof(name))
		return -ENAMETOOLONG;
	strscpy(replica->name, name, sizeof(replica->name));
	replica->hook = (struct lakeml_hook){
		.name = replica->name,
		.function = "lakeml_mirror_map",
		.max_cost = MIRROR_MAX_COST,
		.features = lakeml_io_feature_names,
		.feature_count = LAKEML_IO_FEATURES,
		.can_enforce = true,
		.compares_in_bulk = true,
		.health = "read latency",
		.measure_health = read_latency,
	};
	err = bioset_init(&replica->copies, BIO_POOL_SIZE, offsetof(struct copy, bio),
			  BIOSET_NEED_RESCUER) ?: lakeml_hook_register(&replica->hook) ?: batch_init(replica);
	if (err)
		return err;
	replica->registry = create_registry(replica->name, mirror->window);
	if (IS_ERR(replica->registry))
		return PTR_ERR(replica->registry);
	replica->classifier.score = score;
	return lakeml_register_classifier(replica->registry, LAKEML_ARCH_CPU, &replica->classifier);
}

void replica_exit(struct replica *replica)
{
	batch_exit(replica);
	if (!IS_ERR_OR_NULL(replica->registry))
		lakeml_destroy_registry(replica->registry);
	if (replica->hook.slot)
		lakeml_hook_unregister(&replica->hook);
	bioset_exit(&replica->copies);
}

/*
 * Return the replica's time. It increases strictly, so sorting a trace by time gives the order of
 * its events.
 */
static u64 tick(struct replica *replica)
{
	lockdep_assert_held(&replica->lock);
	replica->clock = max(div_u64(ktime_get_ns(), replica->slowdown), replica->clock + 1);
	return replica->clock;
}

/* Compute the features that a request would have now. Returns false if the history is too short. */
bool replica_preview(struct replica *replica, const struct lakeml_request_state *request, s64 *features)
{
	unsigned long flags;
	bool ready;

	spin_lock_irqsave(&replica->lock, flags);
	lakeml_tracker_features(&replica->tracker, request, tick(replica), features);
	ready = lakeml_tracker_ready(&replica->tracker);
	spin_unlock_irqrestore(&replica->lock, flags);
	return ready;
}

struct lakeml_prediction replica_rate(struct replica *replica, enum lakeml_heuristic heuristic)
{
	struct lakeml_prediction rating;
	unsigned long flags;

	spin_lock_irqsave(&replica->lock, flags);
	rating = lakeml_rate(heuristic, &replica->tracker, tick(replica));
	spin_unlock_irqrestore(&replica->lock, flags);
	return rating;
}

void replica_issue(struct replica *replica, struct copy *copy)
{
	unsigned long flags;
	u64 now;

	spin_lock_irqsave(&replica->lock, flags);
	now = tick(replica);
	lakeml_tracker_features(&replica->tracker, &copy->request, now, copy->features);
	lakeml_tracker_issue(&replica->tracker, &copy->request, now);
	spin_unlock_irqrestore(&replica->lock, flags);
}

static void capture(struct replica *replica, u32 index, s64 value)
{
	lakeml_capture_feature(replica->registry, index, &value, sizeof(value));
}

/* Record a finished request in the tracker and the registry, and return its latency. */
u64 replica_complete(struct replica *replica, struct copy *copy, u64 slow_ns)
{
	u64 issued = copy->request.issued, now;
	unsigned long flags;
	u32 i;

	spin_lock_irqsave(&replica->lock, flags);
	now = tick(replica);
	lakeml_tracker_complete(&replica->tracker, &copy->request, now);
	lakeml_begin_fv_capture(replica->registry, issued);
	for (i = 0; i < LAKEML_IO_FEATURES; i++)
		capture(replica, i, copy->features[i]);
	capture(replica, SUBMIT, issued);
	capture(replica, LATENCY, now - issued);
	capture(replica, OFFSET, copy->request.offset);
	capture(replica, DEVICE, copy->replica);
	capture(replica, FAILED, copy->bio.bi_status != BLK_STS_OK);
	capture(replica, LABEL, now - issued > slow_ns);
	capture(replica, SCORED, bio_op(&copy->bio) == REQ_OP_READ && copy->bio.bi_status == BLK_STS_OK);
	lakeml_commit_fv_capture(replica->registry, now);
	spin_unlock_irqrestore(&replica->lock, flags);
	return now - issued;
}

// SPDX-License-Identifier: GPL-2.0
/* Batched inference on rows of named features, which come from a hook or from a registry. */
#include <linux/log2.h>
#include <linux/slab.h>

#include "../core/registry.h"
#include "host.h"

/* A column is described by one line: its decimals, a space and its name, perhaps with an entry's number. */
#define COLUMN_LEN	(LAKEML_NAME_LEN + 10)
#define BATCH_BYTES	SZ_4M

/* Have the worker classify the rows, and release them. On success the caller must put the decisions. */
static int classify_on_worker(const struct lakeml_service *service, const char *columns,
			      struct lakeml_buffer *rows, u32 count, u32 timeout_us,
			      struct lakeml_buffer **decisions, u64 *head)
{
	int err = -ENOMEM;

	*decisions = lakeml_buffer_get(count * sizeof(s64));
	if (rows && *decisions)
		err = lakeml_classify(LAKEML_WITHIN(timeout_us), service->chooser.info.name, columns, rows, 0, *decisions,
				    head);
	if (!err && *head > LAKEML_HEAD_REGRESSION)
		err = -EPROTO;
	lakeml_buffer_put(rows);
	if (err)
		lakeml_buffer_put(*decisions);
	return err;
}

char *lakeml_hook_columns(const struct lakeml_hook *hook)
{
	char *columns = lakeml_alloc(hook->feature_count * COLUMN_LEN + 1), *at = columns;
	u32 i;

	for (i = 0; columns && i < hook->feature_count; i++)
		at += sprintf(at, "%u %.63s\n", hook->decimals ? hook->decimals[i] : 0, hook->features[i]);
	return columns;
}

struct prediction_batch {
	struct lakeml_work work;
	struct lakeml_service *service;
	const s64 *rows;
	struct lakeml_verdict *verdicts;
};

static int predict_in_kernel(struct lakeml_work *work)
{
	struct prediction_batch *batch = container_of(work, struct prediction_batch, work);
	struct lakeml_hook *hook = batch->service->hook;
	u32 i;

	for (i = 0; i < work->count; i++)
		if (!lakeml_hook_ask(hook, batch->rows + i * hook->feature_count, &batch->verdicts[i]) &&
		    !batch->verdicts[i].binding)
			return -ENODATA;
	return 0;
}

static int predict_on_worker(struct lakeml_work *work, u32 timeout_us)
{
	struct prediction_batch *batch = container_of(work, struct prediction_batch, work);
	struct lakeml_service *service = batch->service;
	struct lakeml_buffer *rows, *decisions;
	u64 head;
	u32 i;
	int err;

	rows = lakeml_buffer_get(array3_size(work->count, service->hook->feature_count, sizeof(s64)));
	if (rows)
		memcpy(rows->data, batch->rows, rows->size);
	err = classify_on_worker(service, service->columns, rows, work->count, timeout_us, &decisions, &head);
	if (err)
		return err;
	for (i = 0; i < work->count; i++)
		batch->verdicts[i] = (struct lakeml_verdict){ work->model, READ_ONCE(((s64 *)decisions->data)[i]), head };
	lakeml_buffer_put(decisions);
	return 0;
}

enum lakeml_side lakeml_service_ask(struct lakeml_service *service, const s64 *rows, u32 count,
				    struct lakeml_verdict *verdicts)
{
	struct prediction_batch batch = { { count, .worker = predict_on_worker }, service, rows, verdicts };
	const struct lakeml_binding *binding;

	lakeml_service_follow_slot(service);
	/* A candidate on trial must be compared with the slot's own model, so stay in the kernel. */
	if (rcu_access_pointer(service->hook->slot->trial))
		return predict_in_kernel(&batch.work) ? LAKEML_SIDE_NONE : LAKEML_SIDE_ENGINE;
	rcu_read_lock();
	binding = rcu_dereference(service->hook->slot->binding);
	batch.work.model = binding->serial;
	batch.work.engine = binding->model ? predict_in_kernel : NULL;
	rcu_read_unlock();
	return lakeml_service_run(service, &batch.work);
}
EXPORT_SYMBOL_GPL(lakeml_service_ask);

struct lakeml_batching {
	struct lakeml_work work;
	struct lakeml_registry *registry;
	struct lakeml_service *service;
	lakeml_scored_fn *scored;
	void *context;
	u32 width, max_count;
	char *columns;
	void *vectors;
	s64 *scores;
	struct lakeml_consumer consumer;
};

static bool is_number(const struct lakeml_key *key)
{
	return key->size <= sizeof(s64) && is_power_of_2(key->size);
}

#define for_each_column(registry, i, entry)					\
	for (i = 0; i < (registry)->info.features; i++)				\
		for (entry = 0; is_number(&(registry)->key[i]) && entry < (registry)->key[i].entries; entry++)

static int score_in_kernel(struct lakeml_work *work)
{
	struct lakeml_batching *b = container_of(work, struct lakeml_batching, work);

	return min(lakeml_score_features(b->registry, b->vectors, work->count, b->scores), 0);
}

static int score_on_worker(struct lakeml_work *work, u32 timeout_us)
{
	struct lakeml_batching *b = container_of(work, struct lakeml_batching, work);
	struct lakeml_buffer *rows = lakeml_buffer_get(array3_size(work->count, b->width, sizeof(s64))), *decisions;
	s64 *value = rows ? rows->data : NULL;
	u32 row, i, entry;
	u64 head;
	int err;

	for (row = 0; rows && row < work->count; row++)
		for_each_column(b->registry, i, entry)
			*value++ = lakeml_vector_value(b->registry, b->vectors + row * lakeml_vector_size(b->registry),
						       i, entry);
	err = classify_on_worker(b->service, b->columns, rows, work->count, timeout_us, &decisions, &head);
	if (err)
		return err;
	memcpy(b->scores, decisions->data, decisions->size);
	lakeml_buffer_put(decisions);
	return 0;
}

/*
 * Score the registry's vectors in batches. There may be more than @queued, because a commit that
 * was unfinished at the last flush held back those after it.
 */
static void flush(void *context, u32 queued)
{
	struct lakeml_batching *b = context;
	struct lakeml_registry *registry = b->registry;
	u32 max_count = min(b->max_count, READ_ONCE(b->service->chooser.info.settings.batch)), count;
	struct lakeml_registry_info info;
	const struct lakeml_vector *last;

	while ((count = lakeml_get_features(registry, LAKEML_ALL_VECTORS, b->vectors, max_count))) {
		last = b->vectors + (count - 1) * lakeml_vector_size(registry);
		lakeml_vectors_drop(registry, last->sequence + 1, count);
		b->work.count = count;
		b->work.engine = rcu_access_pointer(registry->classifier[LAKEML_ARCH_CPU]) ? score_in_kernel : NULL;
		b->scored(b->context, b->vectors, count, b->scores, lakeml_service_run(b->service, &b->work));
		queued -= min(queued, count);
		lakeml_vectors_count(registry, &info);
		if ((!queued && info.held <= atomic_read(&b->service->waiting)) || !rcu_access_pointer(registry->consumer))
			break;
		cond_resched();
	}
}

static void queue_vector(struct lakeml_consumer *consumer)
{
	lakeml_service_queue(container_of(consumer, struct lakeml_batching, consumer)->service);
}

static void free_batching(struct lakeml_consumer *consumer)
{
	struct lakeml_batching *b = container_of(consumer, struct lakeml_batching, consumer);

	if (!IS_ERR(b->service))
		lakeml_service_destroy(b->service);
	kvfree(b->columns);
	kvfree(b->vectors);
	kvfree(b->scores);
	kfree(b);
}

int lakeml_batch_features(struct lakeml_registry *registry, lakeml_scored_fn *scored, void *context)
{
	size_t size = lakeml_vector_size(registry);
	struct lakeml_batching *b;
	u32 i, entry;
	char *at;
	int err;

	lakeml_registry_set_consumer(registry, NULL);
	if (!scored)
		return 0;
	b = kzalloc(sizeof(*b), GFP_KERNEL);
	if (!b)
		return -ENOMEM;
	*b = (struct lakeml_batching){ { .worker = score_on_worker }, registry, NULL, scored, context };
	b->consumer = (struct lakeml_consumer){ .notify = queue_vector, .release = free_batching };
	b->max_count = min3(registry->info.window, (u32)LAKEML_MAX_BATCH, (u32)(BATCH_BYTES / size));
	b->vectors = lakeml_alloc(b->max_count * size);
	b->scores = lakeml_alloc(b->max_count * sizeof(*b->scores));
	b->columns = at = lakeml_alloc(size / sizeof(s64) * COLUMN_LEN);
	b->service = b->vectors && b->scores && b->columns ?
		     lakeml_service_create(registry->info.name, LAKEML_RULE_AUTO, NULL, flush, b) : ERR_PTR(-ENOMEM);
	err = PTR_ERR_OR_ZERO(b->service);
	if (err) {
		free_batching(&b->consumer);
		return err;
	}
	for_each_column(registry, i, entry) {
		const struct lakeml_key *key = &registry->key[i];

		at += sprintf(at, "%u %s", key->decimals, key->name);
		at += key->entries > 1 ? sprintf(at, "[%u]\n", entry) : sprintf(at, "\n");
		b->width++;
	}
	lakeml_registry_set_consumer(registry, &b->consumer);
	return 0;
}
EXPORT_SYMBOL_GPL(lakeml_batch_features);

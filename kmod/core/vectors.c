// SPDX-License-Identifier: GPL-2.0
/*
 * A registry's open vector and its ring, without locks. A cell holds one commit's values, and
 * a reader puts a vector's history together from the cells before it. So no commit depends on
 * another, and one may interrupt another.
 */
#include <linux/export.h>
#include <linux/math64.h>

#include "registry.h"

struct cell {
	atomic64_t state;	/* 0, writing(sequence) or written(sequence) */
	u64 ts_begin, ts_end;
	u64 words[];
};

#define writing(sequence)	(2 * (sequence) + 1)
#define written(sequence)	(2 * (sequence) + 2)
#define words_of(key)		DIV_ROUND_UP((key)->size, 8)

size_t lakeml_cell_size(const struct lakeml_registry *registry)
{
	return sizeof(struct cell) + registry->words * sizeof(u64);
}

static struct cell *cell_of(const struct lakeml_registry *registry, u64 sequence)
{
	u32 index;

	div_u64_rem(sequence, registry->cells, &index);
	return registry->ring + index * lakeml_cell_size(registry);
}

void lakeml_begin_fv_capture(struct lakeml_registry *registry, u64 ts)
{
	atomic64_set(&registry->begun, ts);
}
EXPORT_SYMBOL_GPL(lakeml_begin_fv_capture);

int lakeml_capture_feature(struct lakeml_registry *registry, u32 index, const void *value,
			   size_t size)
{
	size_t at;

	if (index >= registry->info.features || size != registry->key[index].size)
		return -EINVAL;
	for (at = 0; at < size; at += sizeof(u64)) {
		u64 word = 0;

		memcpy(&word, value + at, min(size - at, sizeof(word)));
		atomic64_set(&registry->open[registry->place[index].current_at + at / 8], word);
	}
	return 0;
}
EXPORT_SYMBOL_GPL(lakeml_capture_feature);

int lakeml_capture_feature_incr(struct lakeml_registry *registry, u32 index, s64 step)
{
	if (index >= registry->info.features || registry->key[index].size > sizeof(step))
		return -EINVAL;
	atomic64_add(step, &registry->open[registry->place[index].current_at]);
	return 0;
}
EXPORT_SYMBOL_GPL(lakeml_capture_feature_incr);

/* Claim the next cell. The head moves only past a claimed cell, so every sequence number gets a vector. */
static struct cell *claim(struct lakeml_registry *registry, u64 *sequence)
{
	for (;;) {
		u64 head = atomic64_read_acquire(&registry->head);
		struct cell *cell = cell_of(registry, head);
		u64 state = atomic64_read(&cell->state);
		bool ours = false;

		if (state < writing(head)) {
			if (state % 2)
				return NULL;
			ours = atomic64_cmpxchg(&cell->state, state, writing(head)) == state;
			if (!ours)
				continue;
		}
		atomic64_cmpxchg(&registry->head, head, head + 1);
		*sequence = head;
		if (ours)
			return cell;
	}
}

int lakeml_commit_fv_capture(struct lakeml_registry *registry, u64 ts)
{
	struct lakeml_consumer *consumer;
	struct cell *cell;
	u64 sequence;
	u32 i;

	preempt_disable();
	cell = claim(registry, &sequence);
	if (cell) {
		WRITE_ONCE(cell->ts_begin, atomic64_read(&registry->begun));
		WRITE_ONCE(cell->ts_end, ts);
		for (i = 0; i < registry->words; i++)
			WRITE_ONCE(cell->words[i], atomic64_read(&registry->open[i]));
		atomic64_set_release(&cell->state, written(sequence));
		consumer = rcu_dereference_sched(registry->consumer);
		if (consumer)
			consumer->notify(consumer);
	} else {
		atomic64_inc(&registry->lost);
	}
	preempt_enable();
	return cell ? 0 : -EBUSY;
}
EXPORT_SYMBOL_GPL(lakeml_commit_fv_capture);

size_t lakeml_vector_size(const struct lakeml_registry *registry)
{
	return registry->info.vector_size;
}
EXPORT_SYMBOL_GPL(lakeml_vector_size);

const void *lakeml_vector_bytes(const struct lakeml_registry *registry,
				const struct lakeml_vector *vector, u32 index, u32 entry)
{
	if (index >= registry->info.features || entry >= registry->key[index].entries)
		return NULL;
	return &vector->words[registry->place[index].vector_at + entry * words_of(&registry->key[index])];
}
EXPORT_SYMBOL_GPL(lakeml_vector_bytes);

s64 lakeml_vector_value(const struct lakeml_registry *registry, const struct lakeml_vector *vector,
			u32 index, u32 entry)
{
	const u64 *word = lakeml_vector_bytes(registry, vector, index, entry);

	if (!word)
		return LAKEML_MISSING;
	return sign_extend64(*word, 8 * min_t(u32, registry->key[index].size, 8) - 1);
}
EXPORT_SYMBOL_GPL(lakeml_vector_value);

static void copy_entry(const struct lakeml_registry *registry, const struct cell *cell, u32 entry,
		       struct lakeml_vector *vector)
{
	u32 i, w;

	for (i = 0; i < registry->info.features; i++) {
		u64 *to = (u64 *)lakeml_vector_bytes(registry, vector, i, entry);

		for (w = 0; to && w < words_of(&registry->key[i]); w++)
			to[w] = cell ? READ_ONCE(cell->words[registry->place[i].current_at + w]) : 0;
	}
}

/*
 * Read a vector with @depth entries, or with none just its header. -EAGAIN if it is still being
 * written, and -ESTALE if it has been written over.
 */
static int read_vector(const struct lakeml_registry *registry, u64 sequence, u32 depth,
		       struct lakeml_vector *vector)
{
	u32 entry;

	vector->sequence = sequence;
	for (entry = 0; entry < max(depth, 1U); entry++) {
		const struct cell *cell;
		u64 state;

		if (entry > sequence) {
			copy_entry(registry, NULL, entry, vector);
			continue;
		}
		cell = cell_of(registry, sequence - entry);
		state = atomic64_read_acquire(&cell->state);
		if (state != written(sequence - entry))
			return state < written(sequence - entry) ? -EAGAIN : -ESTALE;
		if (!entry) {
			vector->ts_begin = READ_ONCE(cell->ts_begin);
			vector->ts_end = READ_ONCE(cell->ts_end);
		}
		if (depth)
			copy_entry(registry, cell, entry, vector);
		smp_rmb();	/* pairs with the full barrier of a claim */
		if (atomic64_read(&cell->state) != state)
			return -ESTALE;
	}
	return 0;
}

static u64 oldest(const struct lakeml_registry *registry, u64 head)
{
	return max_t(u64, atomic64_read(&registry->tail), head - min_t(u64, head, registry->info.window));
}

u32 lakeml_get_features(struct lakeml_registry *registry, u64 ts, void *batch, u32 max_count)
{
	u64 head = atomic64_read_acquire(&registry->head), sequence;
	u32 count = 0;

	for (sequence = oldest(registry, head); sequence < head && count < max_count; sequence++) {
		struct lakeml_vector *vector = batch + count * lakeml_vector_size(registry);
		int err = read_vector(registry, sequence, registry->depth, vector);

		if (err == -EAGAIN || (!err && vector->ts_end >= ts))
			break;
		count += !err;
	}
	return count;
}
EXPORT_SYMBOL_GPL(lakeml_get_features);

bool lakeml_get_features_at(struct lakeml_registry *registry, u64 ts, struct lakeml_vector *vector)
{
	u64 head = atomic64_read_acquire(&registry->head), sequence;

	for (sequence = oldest(registry, head); sequence < head; sequence++)
		if (!read_vector(registry, sequence, 0, vector) && vector->ts_begin <= ts &&
		    ts <= vector->ts_end && !read_vector(registry, sequence, registry->depth, vector))
			return true;
	return false;
}
EXPORT_SYMBOL_GPL(lakeml_get_features_at);

void lakeml_vectors_drop(struct lakeml_registry *registry, u64 end, u64 taken)
{
	s64 tail = atomic64_read(&registry->tail);

	while (tail < end) {
		if (atomic64_try_cmpxchg(&registry->tail, &tail, end)) {
			atomic64_add(end - tail - min(taken, end - tail), &registry->lost);
			return;
		}
	}
}

void lakeml_truncate_features(struct lakeml_registry *registry, u64 ts)
{
	u64 head = atomic64_read_acquire(&registry->head), sequence, taken = 0;
	struct lakeml_vector header;

	for (sequence = oldest(registry, head); sequence < head; sequence++) {
		int err = read_vector(registry, sequence, 0, &header);

		if (err == -EAGAIN || (!err && header.ts_end >= ts))
			break;
		taken += !err;
	}
	lakeml_vectors_drop(registry, sequence, taken);
}
EXPORT_SYMBOL_GPL(lakeml_truncate_features);

void lakeml_vectors_count(struct lakeml_registry *registry, struct lakeml_registry_info *info)
{
	u64 tail = atomic64_read_acquire(&registry->tail);

	info->committed = atomic64_read(&registry->head);
	info->held = min_t(u64, info->committed - tail, registry->info.window);
	info->lost = atomic64_read(&registry->lost) + info->committed - tail - info->held;
}

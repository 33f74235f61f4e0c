/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_CORE_REGISTRY_H
#define LAKEML_CORE_REGISTRY_H

#include "../include/lakeml_registry.h"
#include "core.h"

/* Where a feature starts, in words: among the current values, and in a vector with its history. */
struct lakeml_place {
	u32 current_at;
	u32 vector_at;
};

/**
 * struct lakeml_consumer - code that takes a registry's vectors as they are committed
 * @notify: runs after each commit, in the committer's context, with preemption off
 * @release: runs once no @notify is running any more; may sleep
 *
 * The only consumer is that of lakeml_batch_features(), in lakeml_worker.ko. It needs no module
 * reference: the registry's creator links against that function, and so pins the module until
 * after it has destroyed the registry.
 */
struct lakeml_consumer {
	void (*notify)(struct lakeml_consumer *consumer);
	void (*release)(struct lakeml_consumer *consumer);
};

struct lakeml_registry {
	struct list_head link;
	struct kref ref;
	struct lakeml_registry_info info;	/* without the counts of vectors */
	struct lakeml_key *key;
	struct lakeml_place *place;
	u32 words;				/* of the current values */
	u32 depth;				/* the most entries of any feature */
	u32 cells;				/* the window, and the history of its oldest vector */
	void *ring;
	atomic64_t *open;
	atomic64_t begun;
	atomic64_t head, tail;			/* sequence numbers */
	atomic64_t lost;
	const struct lakeml_classifier __rcu *classifier[LAKEML_ARCHS];
	const struct lakeml_policy __rcu *policy;
	struct lakeml_consumer __rcu *consumer;
};

/* registry.c. Replace the consumer, and release the old one. NULL removes it. May sleep. */
void lakeml_registry_set_consumer(struct lakeml_registry *registry, struct lakeml_consumer *consumer);

/* vectors.c */
size_t lakeml_cell_size(const struct lakeml_registry *registry);
void lakeml_vectors_count(struct lakeml_registry *registry, struct lakeml_registry_info *info);
/* Drop the vectors before @end. The caller has read @taken of them, and the rest count as lost. */
void lakeml_vectors_drop(struct lakeml_registry *registry, u64 end, u64 taken);

#endif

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

struct lakeml_registry {
	struct list_head link;
	struct kref ref;
	struct lakeml_registry_info info;	/* less its counts */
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
	struct lakeml_batching *batching;
	struct lakeml_service __rcu *service;	/* the batching's, for a commit to tell */
};

/* vectors.c */
size_t lakeml_cell_size(const struct lakeml_registry *registry);
void lakeml_vectors_count(struct lakeml_registry *registry, struct lakeml_registry_info *info);
/* Drops the vectors before @end, of which the caller has had @taken. */
void lakeml_vectors_drop(struct lakeml_registry *registry, u64 end, u64 taken);

#endif

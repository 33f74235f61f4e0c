/* SPDX-License-Identifier: GPL-2.0 */
/* The feature registry of LAKE (Fingler et al., ASPLOS 2023). docs/reference/registry.md explains it. */
#ifndef LAKEML_REGISTRY_H
#define LAKEML_REGISTRY_H

#include <linux/types.h>

#include "../uapi/lakeml_abi.h"
#include "../uapi/lakeml_policy.h"

struct lakeml_registry;

/**
 * struct lakeml_feature - one key of a schema
 * @key: its name
 * @size: the bytes of one value; 1, 2, 4 and 8 are signed integers
 * @entries: 1, or more to see what it was in that many vectors, the latest first
 * @decimals: an integer counts units of 10^-decimals, and user space shows it so
 */
struct lakeml_feature {
	const char *key;
	u16 size;
	u16 entries;
	u8 decimals;
};

/* These four may sleep. A registry keeps the latest @window vectors. */
struct lakeml_registry *lakeml_create_registry(const char *name, const char *sys,
					       const struct lakeml_feature *schema, u32 features,
					       u32 window);
void lakeml_destroy_registry(struct lakeml_registry *registry);
/* Look up another module's registry, or return NULL. It is safe to use until put, even if destroyed. */
struct lakeml_registry *lakeml_get_registry(const char *name, const char *sys);
void lakeml_put_registry(struct lakeml_registry *registry);

/* From here to lakeml_truncate_features(), nothing takes a lock, and any context may call. */

/* Return the key's position in the schema, which the calls below take, or -ENOENT. */
int lakeml_feature_index(const struct lakeml_registry *registry, const char *key);

void lakeml_begin_fv_capture(struct lakeml_registry *registry, u64 ts);
/* Set or increment a feature, which keeps its value across vectors. -EINVAL for a bad index or size. */
int lakeml_capture_feature(struct lakeml_registry *registry, u32 index, const void *value,
			   size_t size);
int lakeml_capture_feature_incr(struct lakeml_registry *registry, u32 index, s64 step);
/* Append the open vector to the ring. -EBUSY if the ring has wrapped round to an unfinished commit. */
int lakeml_commit_fv_capture(struct lakeml_registry *registry, u64 ts);

/* Return the size of a vector in bytes. A batch is an array of vectors. */
size_t lakeml_vector_size(const struct lakeml_registry *registry);
const void *lakeml_vector_bytes(const struct lakeml_registry *registry,
				const struct lakeml_vector *vector, u32 index, u32 entry);
s64 lakeml_vector_value(const struct lakeml_registry *registry, const struct lakeml_vector *vector,
			u32 index, u32 entry);

#define LAKEML_ALL_VECTORS U64_MAX

/* Copy up to @most vectors that ended before @ts, oldest first, and return how many. */
u32 lakeml_get_features(struct lakeml_registry *registry, u64 ts, void *batch, u32 most);
/* Copy the first vector that was open at @ts, and return whether there is one. */
bool lakeml_get_features_at(struct lakeml_registry *registry, u64 ts, struct lakeml_vector *vector);
/* Drop the vectors that lakeml_get_features() would return. Later ones keep their history. */
void lakeml_truncate_features(struct lakeml_registry *registry, u64 ts);

enum lakeml_arch {
	LAKEML_ARCH_CPU,
	LAKEML_ARCH_GPU,
	LAKEML_ARCH_XPU,
	LAKEML_ARCHS,
};

/* score() writes a score for each vector, and returns 0 or a negative errno. */
struct lakeml_classifier {
	int (*score)(const struct lakeml_classifier *self, const struct lakeml_registry *registry,
		     const void *batch, u32 count, s64 *scores);
};

/* choose() returns where to score a batch of that size. */
struct lakeml_policy {
	enum lakeml_arch (*choose)(const struct lakeml_policy *self, u32 count);
};

/* NULL unregisters. Both may sleep, and return once the one replaced is no longer running. */
int lakeml_register_classifier(struct lakeml_registry *registry, enum lakeml_arch arch,
			       const struct lakeml_classifier *classifier);
void lakeml_register_policy(struct lakeml_registry *registry, const struct lakeml_policy *policy);

/*
 * Score a batch where the policy chooses, or on the CPU if that has no classifier or fails. Returns
 * the arch that scored it, or a negative errno. Not for NMIs; it sleeps only if a classifier does.
 */
int lakeml_score_features(struct lakeml_registry *registry, const void *batch, u32 count,
			  s64 *scores);

/* Receives a scored batch, and may sleep. With LAKEML_SIDE_NONE, the scores are undefined. */
typedef void lakeml_scored_fn(void *context, const void *batch, u32 count, const s64 *scores,
			      enum lakeml_side side);

/*
 * From now on, remove the committed vectors in batches, and score them through a service of the
 * registry's name: with its classifiers, or with the worker's model of that name. NULL stops that.
 * Only the registry's creator may call this, which may sleep. lakeml_worker.ko exports it.
 */
int lakeml_batch_features(struct lakeml_registry *registry, lakeml_scored_fn *scored, void *context);

#endif

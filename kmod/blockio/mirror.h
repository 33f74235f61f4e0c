/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_MIRROR_H
#define LAKEML_MIRROR_H

#include <linux/bio.h>
#include <linux/device-mapper.h>

#include "../include/lakeml.h"
#include "../include/lakeml_registry.h"
#include "../include/lakeml_service.h"
#include "portable/route.h"
#include "portable/tracker.h"

struct replica {
	struct dm_dev *dev;
	char name[LAKEML_SLOT_LEN];	/* of its slot and of its registry */
	struct lakeml_hook hook;
	struct lakeml_registry *registry;
	struct lakeml_classifier classifier;
	struct bio_set copies;
	atomic64_t reads, errors;
	atomic64_t home_reads, home_ns;	/* of finished reads whose home it is, wherever they went */

	u32 slowdown;			/* its clock runs this many times slower than the machine's */

	struct lakeml_service *service;
	struct batch *batch;

	spinlock_t lock;		/* guards these three, and the registry's open vector */
	struct list_head waiting;	/* reads of this home, for a batch */
	u64 clock;
	struct lakeml_tracker tracker;
};

/* Where a read goes while no model decides. */
enum heuristic { HEURISTIC_HOME, HEURISTIC_RANDOM, HEURISTIC_LEAST_PENDING };

struct mirror {
	char name[LAKEML_SLOT_LEN];
	u64 chunk_sectors;
	u32 window;
	u32 slow_us;
	u32 slowdown;
	atomic64_t moved;		/* reads that did not go home */
	enum heuristic heuristic;
	atomic_t readable;		/* a bit for each replica that has missed no write */
	struct workqueue_struct *retries;
	u32 count;
	struct replica replica[];
};

/* What the target keeps beside each bio that it is given. */
struct job {
	struct mirror *mirror;
	struct bio *bio;
	sector_t sector;
	atomic_t waiting;		/* a write's copies */
	u32 tried;			/* the replicas that have failed a read */
	u32 home;
	struct lakeml_verdict verdict;	/* whether to move the read; no binding if none was asked */
	struct work_struct retry;

	/* A read's routing. The mode is home's, and a slot that is trusted less has no say. */
	enum lakeml_mode mode;
	u32 readable;
	bool uses_model;
	u64 started;
	struct list_head link;
	u32 heard;			/* the replicas that a batch has an opinion of */
	struct lakeml_opinion opinions[LAKEML_MAX_REPLICAS];
};

/* A bio on its way to one replica. */
struct copy {
	struct job *job;
	u32 replica;
	struct lakeml_request_state request;
	s64 features[LAKEML_IO_FEATURES];
	struct bio bio;			/* last, as a bio set needs */
};

/* replica.c. The first sets up all but the device, and the second undoes any part of that. */
int replica_init(struct mirror *mirror, u32 index);
void replica_exit(struct replica *replica);
bool replica_preview(struct replica *replica, const struct lakeml_request_state *request, s64 *features);
void replica_issue(struct replica *replica, struct copy *copy);
u64 replica_complete(struct replica *replica, struct copy *copy, u64 slow_ns);

/* batch.c */
int batch_init(struct replica *replica);
void batch_exit(struct replica *replica);
void batch_add(struct replica *home, struct job *job);

/* mirror.c. The first gives the features to put to a judge, if it is to be asked. */
bool mirror_question(struct job *job, u32 judge, u32 index, s64 *features);
struct lakeml_opinion mirror_opinion(struct job *job, u32 index, const struct lakeml_verdict *verdict);
/* Sends a read, given the models' choice. */
void mirror_read(struct job *job, u32 chosen);
int lakeml_mirror_map(struct dm_target *ti, struct bio *bio);

#endif

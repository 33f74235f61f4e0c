/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_MIRROR_H
#define LAKEML_MIRROR_H

#include <linux/bio.h>
#include <linux/device-mapper.h>
#include <linux/mempool.h>
#include <linux/rbtree.h>
#include <linux/sizes.h>

#include "../include/lakeml.h"
#include "../include/lakeml_registry.h"
#include "../include/lakeml_service.h"
#include "portable/route.h"
#include "portable/tracker.h"

/* Writes are split, and replicas are compared, in pieces of this size. */
#define MIRROR_IO_PAGES		(SZ_1M / PAGE_SIZE)
#define MIRROR_IO_SECTORS	(SZ_1M / SECTOR_SIZE)

/* Not at a warning's level: lakeml takes a warning in a guest's log for a bug, and fails the command. */
#define mirror_log(mirror, format, ...) pr_notice("lakeml: mirror %s: " format "\n", (mirror)->name, ##__VA_ARGS__)

/* Why a replica has kept the mirror from starting. */
enum replica_fault { FAULT_NONE, FAULT_DIFFERENT, FAULT_UNREADABLE, FAULT_UNWRITABLE };

static inline const char *replica_fault_name(enum replica_fault fault)
{
	static const char *const names[] = { "none", "different", "unreadable", "unwritable" };

	return names[fault];
}

struct replica {
	struct dm_dev *dev;
	enum replica_fault fault;
	char name[LAKEML_SLOT_LEN];	/* names both its slot and its registry */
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
	struct list_head waiting;	/* reads with this home that wait for a batch */
	u64 clock;
	struct lakeml_tracker tracker;
};

/* Where a read goes while no model decides. */
enum heuristic { HEURISTIC_HOME, HEURISTIC_RANDOM, HEURISTIC_LEAST_PENDING };

/* How the replicas come to be in sync. */
enum start { START_COMPARE, START_COPY, START_ASSUME_CLEAN };

struct mirror {
	struct list_head link;		/* in the list of loaded tables */
	struct dm_table *table;
	char name[LAKEML_SLOT_LEN];
	u64 chunk_sectors;
	u32 window;
	u32 slow_us;
	u32 slowdown;
	atomic64_t moved;		/* reads that did not go home */
	enum heuristic heuristic;
	struct workqueue_struct *deferred;	/* retries reads, and sends writes that had to wait */

	/* A bit for each replica that may be read. It is 0 until the mirror starts, and never again. */
	atomic_t in_sync;
	enum start start;
	u32 source;			/* the replica that the others are compared with, or copied from */
	sector_t scanned;		/* progress of that comparison or copy */

	spinlock_t writes_lock;		/* guards the tree, and the blockers of the jobs in it */
	struct rb_root_cached writes;	/* the unfinished writes, by their sectors */

	/* For the private copies of written data. */
	struct bio_set data_bios;
	atomic_long_t pages;
	wait_queue_head_t page_freed;
	struct mutex reserve_lock;
	mempool_t reserve;

	u32 count;
	struct replica replica[];
};

/* What the target keeps beside each bio that it is given. */
struct job {
	struct mirror *mirror;
	struct bio *bio;
	sector_t sector;
	struct work_struct work;

	/* A write. */
	atomic_t waiting;		/* the replicas that have not finished it */
	u32 blockers;			/* the earlier writes that it overlaps, and waits for */
	struct rb_node node;
	sector_t last_sector, subtree_last;
	struct bio *data;		/* holds the private copy of its data, and is never submitted */

	/* A read. */
	u32 tried;			/* the replicas that have failed a read */
	u32 home;
	struct lakeml_verdict verdict;	/* the home replica's prediction; binding is 0 if none ran */

	/*
	 * A read's routing. The mode is that of the home replica, and slots in a lower mode are not
	 * consulted.
	 */
	enum lakeml_mode mode;
	u32 readable;
	bool uses_model;
	u64 started;
	struct list_head link;
	u32 predicted;			/* bit mask of the valid entries in predictions[] */
	struct lakeml_prediction predictions[LAKEML_MAX_REPLICAS];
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

/* sync.c */
int mirror_preresume(struct dm_target *ti);

/* write.c. The second undoes any part of the first. */
int mirror_writes_init(struct mirror *mirror);
void mirror_writes_exit(struct mirror *mirror);
void mirror_write(struct job *job);
void mirror_write_done(struct job *job, u32 index, blk_status_t status);

/*
 * mirror.c. Compute the features of a read on replica @index, for the model of replica @predictor.
 * Returns false if that model is not to be used.
 */
bool mirror_features(struct job *job, u32 predictor, u32 index, s64 *features);
struct lakeml_prediction mirror_prediction(struct job *job, u32 index, const struct lakeml_verdict *verdict);
/* Send a read, given the replica that the models chose. */
void mirror_read(struct job *job, u32 chosen);
/* Send a job to one replica. The job may be freed by the time this returns. */
void mirror_send(struct job *job, u32 index);
int lakeml_mirror_map(struct dm_target *ti, struct bio *bio);

#endif

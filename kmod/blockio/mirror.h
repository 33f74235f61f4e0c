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
#include "portable/hedge.h"
#include "portable/route.h"
#include "portable/tracker.h"

/* Requests are split, and replicas are compared, in pieces of this size. */
#define MIRROR_IO_PAGES		(LAKEML_PIECE_BYTES / PAGE_SIZE)
#define MIRROR_IO_SECTORS	(LAKEML_PIECE_BYTES / SECTOR_SIZE)

/* A few microseconds of inference on a vector path, which LAKE's largest network just needs. */
#define MIRROR_MAX_COST		(1 << 18)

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

/* A mirror's hedged reads. */
struct hedging {
	struct lakeml_hedge_rule rule;
	char name[LAKEML_SLOT_LEN];
	struct lakeml_hook hook;	/* its model chooses the delay, in place of the rule */
	atomic64_t finished_reads, finished_ns;
	s32 percent;			/* the limit on hedges, and its token bucket */
	atomic_t debt;

	struct workqueue_struct *queue;
	struct bio_set bios;
	atomic_long_t pages;		/* the private ones in use */
	long max_pages;
	atomic_t unfinished;		/* hedges that still have a timer or a read, which may have lost */

	/* All reads; second reads; those that answered first; and those for which memory was short. */
	atomic64_t reads, sent, won, skipped;
	atomic64_t limited;		/* second reads that the limit has kept from being sent */
};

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
	enum lakeml_heuristic heuristic;
	struct hedging hedging;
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
	struct job *job;		/* a hedge's copy has it only once it has won */
	struct hedge *hedge;
	u32 replica;
	struct lakeml_request_state request;
	s64 features[LAKEML_IO_FEATURES];
	struct bio bio;			/* last, as a bio set needs */
};

/* replica.c. The first sets up all but the device, and the second undoes any part of that. */
int replica_init(struct mirror *mirror, u32 index);
void replica_exit(struct replica *replica);
bool replica_preview(struct replica *replica, const struct lakeml_request_state *request, s64 *features);
struct lakeml_prediction replica_rate(struct replica *replica, enum lakeml_heuristic heuristic);
void replica_issue(struct replica *replica, struct copy *copy);
u64 replica_complete(struct replica *replica, struct copy *copy, u64 slow_ns);

/* batch.c */
int batch_init(struct replica *replica);
void batch_exit(struct replica *replica);
void batch_add(struct replica *home, struct job *job);

/* hedge.c. The second undoes any part of the first. */
int hedging_init(struct mirror *mirror);
void hedging_exit(struct mirror *mirror);
/* Send a read so that it can be hedged. Returns false, and sends nothing, if it is not to be. */
bool hedge_read(struct job *job, struct lakeml_route route);
/* Wait for the reads that have lost, which device-mapper does not know of. */
void hedging_drain(struct mirror *mirror);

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
/* Send a read, given the replicas that the models chose. */
void mirror_read(struct job *job, struct lakeml_route route);
/* Send a job to one replica. The job may be freed by the time this returns. */
void mirror_send(struct job *job, u32 index);
struct lakeml_request_state mirror_request(const struct job *job);
/* Submit a copy, and account for its completion. The second returns its latency. */
void mirror_submit(struct mirror *mirror, struct copy *copy);
u64 mirror_copy_finished(struct mirror *mirror, struct copy *copy);
/* Return a finished read's status, which is an error if its replica has fallen behind since. */
blk_status_t mirror_read_status(struct mirror *mirror, u32 index, blk_status_t status);
/* Count whether a home replica's model was right about a read that stayed there. */
void mirror_judge(struct mirror *mirror, u32 home, const struct lakeml_verdict *verdict, u64 latency);
/* Complete a read, or retry it on the other replicas. The job may be freed by the time these return. */
void mirror_read_succeeded(struct job *job, u64 latency);
void mirror_read_failed(struct job *job, u32 index, blk_status_t status);
int lakeml_mirror_map(struct dm_target *ti, struct bio *bio);

#endif

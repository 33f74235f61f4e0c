/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A knode holds no reference to its inode, which would keep deleted files and mounts alive. The
 * inode's end frees it instead. Knodes and objects come from pools that shrink only when the hook
 * goes off, so a stale pointer still points to one: check knode->inode, under its lock.
 *
 * Locks are raw, and taken with interrupts off, in this order: a bucket's, a knode's, a pool's.
 */
#ifndef LAKEML_KLOCS_PRIVATE_H
#define LAKEML_KLOCS_PRIVATE_H

#include <linux/hash.h>

#include "../include/lakeml.h"
#include "../include/lakeml_klocs.h"
#include "portable/break_even.h"
#include "portable/kinds.h"

enum policy { KLOCS, NO_MIGRATION, NAIVE, PAPER };

struct settings {
	unsigned int fast_pages, pages_per_second, tick_ms, cold_ticks, memory_kib, policy;
	unsigned int move_cost, margin, average_ticks;
	int fast_node;			/* NUMA_NO_NODE for that of each knode's last user */
	int slow_node;			/* NUMA_NO_NODE for none */
};

/* Counters. The first five count pages. TRACKED and ATTRIBUTED count bytes. */
enum total {
	ACCESSES, FAST_ACCESSES, PROMOTED, DEMOTED, FAILED, SKIPPED, STALE, TRACKED, ATTRIBUTED, INFERENCES, TOTALS
};

/* The one prediction about a knode that waits for its label. */
struct pending_prediction {
	u64 binding;			/* 0 if there is none */
	s64 decision;
	u32 total_reuse;		/* when it was made */
	u8 waited;			/* ticks */
	bool is_regression;
};

struct lakeml_knode {
	void *next_free;
	raw_spinlock_t lock;
	int home;			/* the node that is fast for it */
	struct inode *inode;		/* NULL while it is free */
	struct hlist_node link;
	struct list_head objects;

	/* These identify the inode, to detect that it was freed and reused. */
	struct super_block *sb;
	unsigned long number;
	u32 generation;

	dev_t device;
	struct lakeml_heat heat;
	u32 object_count, slab_bytes;
	pgoff_t cursor;			/* where it was last used */
	pgoff_t swept;			/* where the last demotion stopped */
	int cpu;
	pid_t user;
	bool is_socket, can_move, needs_count, looked_stale;
	u8 rest;			/* ticks until its pages are tried again */
	struct pending_prediction pending;
	char name[sizeof_field(struct lakeml_knode_info, name)];
};

/* What a task is doing to a file or socket, until its system call ends. */
struct call {
	struct task_struct *task;
	struct lakeml_knode *knode;
	struct inode *inode;
	pgoff_t first, end;		/* the pages that it asked for */
	u32 bytes_per_page;		/* the mean that it reads or writes of each */
	u32 used_pages;			/* those that have been found, and not yet added to the knode's uses */
};

struct pool {
	u32 size;			/* of an item, which starts with a pointer for the pool's use */
	void (*prepare)(void *item);
	raw_spinlock_t lock;
	void *free;
	struct chunk *chunks;
};

/* A hash table by address, with a lock for every so many buckets. */
struct table {
	struct hlist_head *buckets;
	u32 bits;
	raw_spinlock_t locks[64];
};

extern struct lakeml_hook klocs_hook;
extern struct settings settings;
extern atomic_long_t fast_pages, knode_count, metadata_bytes;
DECLARE_PER_CPU(u64, totals[TOTALS]);

/* enable.c */
bool is_enabled(void);

/* pool.c */
void *pool_take(struct pool *pool);
void pool_give(struct pool *pool, void *item);
void *pool_next(struct pool *pool, void *item);
void pool_empty(struct pool *pool);
int table_make(struct table *table);
void table_free(struct table *table);

static inline struct hlist_head *bucket_of(struct table *table, const void *key)
{
	return &table->buckets[hash_ptr(key, table->bits)];
}

static inline raw_spinlock_t *lock_of(struct table *table, const void *key)
{
	return &table->locks[hash_ptr(key, table->bits) % ARRAY_SIZE(table->locks)];
}

/* kmap.c */
extern struct pool knodes;
#define for_each_knode(knode) for (knode = NULL; (knode = pool_next(&knodes, knode));)
int kmap_start(void);
void kmap_stop(void);
bool can_have_knode(const struct inode *inode);
struct lakeml_knode *kmap_find(const struct inode *inode);
void kmap_forget(const struct inode *inode);
bool knode_is_stale(const struct lakeml_knode *knode);
void knode_count_pages(struct lakeml_knode *knode, long pages, long fast);
int home_for(int cpu);

/* objects.c */
int objects_start(void);
void objects_stop(void);
bool object_add(struct lakeml_knode *knode, const struct inode *inode, const void *address, u32 bytes, bool is_open);
bool object_is_known(const struct lakeml_knode *knode, const void *address);
void object_forget(const void *address);
void objects_forget_all(struct lakeml_knode *knode);

/* calls.c */
struct call *call_begin(struct lakeml_knode *knode, struct inode *inode);
struct call *call_now(void);
void call_end(void);
void calls_reset(void);
enum lakeml_kind kind_at(unsigned long call_site);

/* predict.c */
void score_prediction(struct lakeml_knode *knode);
s64 predict_wait(struct lakeml_knode *knode);
s64 predict_reuse(void *knode, void *unused);

/* events.c, place.c, tick.c, move.c */
int events_attach(void);
void events_detach(void);
int placing_attach(void);
void placing_detach(void);
void placing_follow_settings(void);
void ticks_start(void);
void ticks_stop(void);
void ticks_wait(void);
void ticks_health(struct lakeml_hook *hook, struct lakeml_total *total);
void recount(struct lakeml_knode *knode);
u32 move_pages_of(struct lakeml_knode *knode, bool promotes, u32 most, unsigned long deadline);

static inline bool is_enforced(void)
{
	return lakeml_hook_mode(&klocs_hook) == LAKEML_MODE_ENFORCE;
}

static inline bool policy_migrates(unsigned int policy)
{
	return policy == KLOCS || policy == PAPER;
}

static inline bool has_memory(int node)
{
	return node >= 0 && node < MAX_NUMNODES && node_state(node, N_MEMORY);
}

#endif

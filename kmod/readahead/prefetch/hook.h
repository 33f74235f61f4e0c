/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The hook of the learned prefetcher. Probes (events.c) put each read in scope (scope.c) into a
 * queue (queue.c). One worker (main.c) takes them out, numbers their files (files.c), chooses what
 * to prefetch (decide.c) within its limits (limits.c), and submits the reads (fetch.c).
 */
#ifndef LAKEML_PREFETCH_HOOK_H
#define LAKEML_PREFETCH_HOOK_H

#include <linux/memcontrol.h>
#include <linux/pagemap.h>

#include "../../include/lakeml.h"
#include "../portable/prefetch.h"

/* Identifies a file without a reference to it: its mount, and the file handle that NFS would use. */
struct handle {
	u32 mount : 24;		/* never 0, except in a free entry */
	u32 type : 8;
	u32 words[3];
};

struct event {
	struct handle handle;
	struct lakeml_read read;	/* the worker fills in its file */
	struct mem_cgroup *memcg;	/* a counted reference, or NULL if the controller is disabled */
};

enum policy { BY_MODEL, BY_RULE, BY_NONE };

struct settings {
	unsigned int policy;
	u32 rule[LAKEML_RULE_SETTINGS];
	unsigned int price, allowance;
	unsigned int table_kib;
	unsigned int pages_per_second;
};

/* In the order of the parameter `state`. The first two and DROPPED count events, and the others pages. */
enum total { READS, STALLS, PREFETCHED, USED, LATE, WASTED, DROPPED, OVER_RATE, UNDER_PRESSURE, TOTALS };

/* settings.c */
extern struct settings settings;
DECLARE_PER_CPU(u64[TOTALS], totals);

/* main.c */
extern struct lakeml_hook prefetch_hook;
/* NULL while the probes must keep away from the tables and the scope. */
extern struct lakeml_prefetcher __rcu *prefetcher;
/* Between these two, neither a probe nor the worker reads the scope. The tables are empty afterwards. */
void tables_pause(void);
void tables_resume(void);
int tables_resize(unsigned int kib);
void worker_wake(const struct lakeml_read *read);

/* scope.c. Return whether the current task's use of a file is in scope. */
bool scope_covers(const struct inode *inode);

/* events.c */
int events_start(void);
void events_stop(void);
void events_forget(void);

/* queue.c. Any number of probes may put events, and only the worker takes them. */
size_t queue_create(void *memory, size_t most);
bool queue_put(const struct event *event);
bool queue_take(struct event *event);
u32 queue_backlog(void);
bool queue_is_filling(void);

/* files.c. The probes may call the first four. */
bool files_handle_of(struct inode *inode, struct handle *handle);
u32 files_find(const struct handle *handle);
/* The caller holds the superblock's s_umount for writing. */
void files_forget_mount(const struct super_block *sb);
void files_forget_mounts(void);
size_t files_create(void *memory, size_t most);
u32 files_number(const struct handle *handle);
/* Return a file's pages, or NULL if it is gone. They stay valid until the next call of either function. */
struct address_space *files_open(u32 file);
void files_close(void);

/* decide.c */
void decide_reset(void);
/* Return whether the policy is in control. Otherwise Linux's readahead is left alone. */
bool is_enforcing(void);
/* Learn from a read and, if @is_recent, prefetch for it. Return whether anything was prefetched. */
bool decide(struct lakeml_prefetcher *tables, const struct event *event, bool is_recent);

/* fetch.c */
enum page_state { PAGE_IS_ABSENT, PAGE_IS_ARRIVING, PAGE_IS_READY };
enum page_state page_state(struct address_space *mapping, pgoff_t page);
u64 absent_pages(void *unused, u32 file, u32 page, u32 pages);
/* Start to read the absent ones of these pages, and no others. */
void fetch_exactly(struct readahead_control *control, unsigned long pages);

/* Adjacent pages that the worker collects for one request. */
struct extent {
	struct mem_cgroup *memcg;
	u32 file, page, pages;
};

bool extent_leads_to(const struct extent *extent, const struct lakeml_candidate *candidate);
void extent_add(struct extent *extent, const struct lakeml_candidate *candidate);
void extent_submit(struct extent *extent);

/* limits.c */
void limits_reset(void);
/* Return whether the rate and the memory allow a candidate, which is then counted against both. */
bool limits_admit(struct mem_cgroup *memcg, const struct lakeml_candidate *candidate);
void limits_back_off(void);

/* health.c */
void health_reset(void);
/* Take over what the prefetcher has counted since the last call. */
void health_update(const struct lakeml_prefetch_counts *counts);
void health_measure(struct lakeml_hook *hook, struct lakeml_total *total);

#endif

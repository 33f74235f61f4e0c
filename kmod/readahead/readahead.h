/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_READAHEAD_H
#define LAKEML_READAHEAD_H

#include <linux/fs.h>
#include <linux/spinlock.h>

#include "../include/lakeml.h"
#include "../include/lakeml_registry.h"
#include "portable/outcomes.h"

/* The tables never grow: an entry's hash picks a row, and a full row takes no more. */
#define WAYS		8
#define DEVICE_BITS	5
#define FILE_BITS	9
#define OPEN_BITS	10

/* Identifies a file without a pointer to it. For a whole device, the other members are 0. */
struct place {
	dev_t device;		/* 0 in a free entry */
	u32 generation;
	u64 inode;
};

/* A read, a fault, or pages that were added or dirtied. */
struct page_event {
	u64 ns;
	struct place file;
	u64 index;
	u32 pages;
	u32 readahead, usual;	/* for a read or a fault: the open file's setting, and its device's */
	u32 file_pages;		/* for a read or a fault: the file's size */
	enum lakeml_page_event kind;
};

/* The events of one device or one file. Only the end of a window frees one. */
struct stream {
	struct place place;
	struct lakeml_window window;
	struct lakeml_outcomes outcomes;	/* only for a file */
	u32 idle;
	u32 chosen;		/* pages; 0 leaves the readahead alone */
	u32 usual;		/* the device's own setting */
	u64 next_added;		/* the page after the last event, if that added pages; or else 0 */
};

struct stream_row {
	struct stream way[WAYS];
};

/* One of the two hooks: by device, or by file. */
struct scope {
	struct lakeml_hook hook;
	struct lakeml_registry *registry;
	struct stream_row *rows;
	u32 bits;
	bool on;		/* while it is false, the hook's slot may be gone */
	atomic_t held;
};

extern struct scope by_device, by_file;

/* settings.c */
extern unsigned int window_ms;
extern dev_t only_device;
/* Counts the events and overrides that were dropped because their row was full. */
extern atomic64_t table_overflows;
u32 pages_of_class(s64 class);

/* log.c */
int log_init(void);
void log_exit(void);
/* Stamps the event with the time. It reaches the streams with the next replay. */
void log_add(struct page_event *event);
void log_replay(void);

/* streams.c. The lock is for both scopes, and is taken with interrupts off. */
extern raw_spinlock_t streams_lock;
void streams_reset(struct scope *scope);
/* The caller holds the lock. */
void streams_add(struct scope *scope, const struct page_event *event);
/* Returns the readahead that the scope enforces for a file, or 0. The caller is an RCU reader. */
u32 streams_choice(const struct scope *scope, const struct place *file);
void streams_health(struct lakeml_hook *hook, struct lakeml_total *total);
void streams_close(struct scope *scope, u64 begin, u64 end);
struct lakeml_registry *streams_registry(const struct scope *scope);

/* opens.c */
extern atomic_t opens_held;
void opens_init(void);
/* Override an open file's readahead. 0 pages restores its own. */
void opens_set(struct file *file, u32 pages);
/* Restore the readahead of each file that has not been set within this many sweeps. */
void opens_sweep(u32 sweeps);

/* events.c */
int events_start(void);
void events_stop(void);

#endif

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Calls to the worker, after LAKE (Fingler et al., ASPLOS 2023). docs/reference/worker.md explains them. */
#ifndef LAKEML_REMOTE_H
#define LAKEML_REMOTE_H

#include "../portable/port.h"
#include "../uapi/lakeml_worker.h"

/* A piece of the region. The worker can change it at any time, so read each value once. */
struct lakeml_buffer {
	void *data;
	u32 size;		/* what a call sends of it; its owner may lower this */
	bool secret;		/* wipe it when it is freed */
};

/*
 * For any context but an NMI. NULL if the region is full, or no worker has ever come. A buffer
 * outlasts its put while the worker may still use it: after a call has failed, take a new one.
 */
struct lakeml_buffer *lakeml_buffer_get(size_t size);
void lakeml_buffer_put(struct lakeml_buffer *buffer);

/**
 * struct lakeml_remote - how a call is made
 * @timeout_us: it ends by then, whatever the worker does
 * @done: NULL to wait, which sleeps. Else the stub returns at once, in any context that may wake a task, and
 *	if it gave 0 this runs once, and must not sleep. Keep this structure and the places for
 *	results until then, and call synchronize_rcu() before the function's module goes.
 * @finished: private
 * @result: private
 */
struct lakeml_remote {
	u32 timeout_us;
	void (*done)(struct lakeml_remote *how, int result);
	bool finished;
	int result;
};

#define LAKEML_WITHIN(us)	(&(struct lakeml_remote){ .timeout_us = (us) })

#define LAKEML_PARAM_VALUE(x)	, u64 x
#define LAKEML_PARAM_HANDLE(x)	, u64 x
#define LAKEML_PARAM_ENDS(x)	, u64 x
#define LAKEML_PARAM_TEXT(x)	, const char *x
#define LAKEML_PARAM_READS(x)	, struct lakeml_buffer *x
#define LAKEML_PARAM_WRITES(x)	, struct lakeml_buffer *x
#define LAKEML_PARAM_PARAMS(x)	, struct lakeml_buffer *x
#define LAKEML_PARAM_SIZE(x)
#define LAKEML_PARAM_RESULT(x)	, u64 *x
#define LAKEML_PARAM_NEW(x)	, u64 *x
#define LAKEML_PARAM_LENGTH(x)	, u64 *x##_length
#define LAKEML_PARAM_END

/*
 * Each gives 0, a CUresult, the handler's negative errno, or one of these: -ENODEV (no worker),
 * -EBUSY (too many in flight), -ENOMEM (a full region), -ETIMEDOUT, -EPIPE (the worker went),
 * -EPROTO (a reply that makes no sense) and -EINTR (the caller was killed).
 */
#define LAKEML_STUB(name, ...)	int lakeml_##name(struct lakeml_remote *how LAKEML_EACH(LAKEML_PARAM_, ##__VA_ARGS__))
#define LAKEML_DECLARE(number, name, ...)	LAKEML_STUB(name, ##__VA_ARGS__);
LAKEML_CALLS(LAKEML_DECLARE)

/**
 * struct lakeml_work - a batch, and the two ways to do it; each gives 0 or an error
 * @count: its size
 * @model: if this differs from the last batch's, the sides are timed afresh
 * @engine: NULL if the kernel cannot do it
 * @worker: must end within the timeout
 */
struct lakeml_work {
	u32 count;
	u64 model;
	int (*engine)(struct lakeml_work *work);
	int (*worker)(struct lakeml_work *work, u32 timeout_us);
};

#define LAKEML_MAX_REFERENCES	(1 << 18)
#define LAKEML_MAX_NEIGHBOURS	64

/* For each query, the indices of the @k nearest references: the nearest first, and of equals the earlier. */
struct lakeml_search {
	const s16 *references, *queries;	/* rows of @width */
	u32 reference_count, count, width, k;
	u32 *nearest;
	struct lakeml_buffer *shared;		/* for the worker: the references, in the region */
	u64 staged;				/* what lakeml_stage() gave for that, or 0 */
};

/* Both may sleep. The second checks every index that the worker gives. */
int lakeml_search_here(const struct lakeml_search *search);
int lakeml_search_there(const struct lakeml_search *search, u32 timeout_us);

#endif

/* SPDX-License-Identifier: GPL-2.0 */
/* A service is a kind of work with a name, a policy and a batcher. docs/reference/worker.md explains it. */
#ifndef LAKEML_SERVICE_H
#define LAKEML_SERVICE_H

#include "lakeml.h"
#include "lakeml_remote.h"

struct lakeml_service;

/* Takes the oldest @count of the items that were queued. It may sleep, and one runs at a time. */
typedef void lakeml_flush_fn(void *context, u32 count);

/* These may sleep. @flush is for lakeml_service_queue(), and @hook for lakeml_service_ask(). */
struct lakeml_service *lakeml_service_create(const char *name, enum lakeml_rule rule, struct lakeml_hook *hook,
					     lakeml_flush_fn *flush, void *context);
void lakeml_service_destroy(struct lakeml_service *service);
/* Does the work where the policy says, and on the engine if the worker fails. Says where. */
enum lakeml_side lakeml_service_run(struct lakeml_service *service, struct lakeml_work *work);
/*
 * That, for rows of a tracker's features: the model is the slot's, or the worker's of the service's
 * name. With LAKEML_SIDE_NONE the verdicts mean nothing.
 */
enum lakeml_side lakeml_service_ask(struct lakeml_service *service, const s64 *rows, u32 count,
				    struct lakeml_verdict *verdicts);

/* Any context: one more item waits. They are flushed when the batch is full or its time is up. */
void lakeml_service_queue(struct lakeml_service *service);
/* Whether the worker may get it, so that queueing is worth the wait. */
bool lakeml_service_batches(const struct lakeml_service *service);
/* False while the policy is to use no model. */
bool lakeml_service_uses_model(const struct lakeml_service *service);
/* Not for NMIs: what a decision has cost, in any unit, so that the policy sees whether the model helps. */
void lakeml_service_outcome(struct lakeml_service *service, bool used_model, u64 cost);

#endif

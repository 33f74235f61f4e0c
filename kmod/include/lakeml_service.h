/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Services, which lakeml_worker.ko exports. A service is a named kind of work, with a batcher and a
 * policy that runs each batch in the kernel or on the worker. docs/reference/worker.md explains it.
 */
#ifndef LAKEML_SERVICE_H
#define LAKEML_SERVICE_H

#include "lakeml.h"
#include "lakeml_remote.h"

struct lakeml_service;

/* Process the @count oldest queued items. It may sleep. A service runs one flush at a time. */
typedef void lakeml_flush_fn(void *context, u32 count);

/* These may sleep. @flush is for lakeml_service_queue(), and @hook for lakeml_service_ask(). */
struct lakeml_service *lakeml_service_create(const char *name, enum lakeml_rule rule, struct lakeml_hook *hook,
					     lakeml_flush_fn *flush, void *context);
void lakeml_service_destroy(struct lakeml_service *service);
/* Run a batch where the policy chooses, or on the engine if the worker fails. Returns where it ran. */
enum lakeml_side lakeml_service_run(struct lakeml_service *service, struct lakeml_work *work);
/*
 * Run inference on rows of the hook's features, like lakeml_service_run(). The engine uses the
 * slot's model, and the worker its model of the service's name. After LAKEML_SIDE_NONE the verdicts
 * are undefined.
 */
enum lakeml_side lakeml_service_ask(struct lakeml_service *service, const s64 *rows, u32 count,
				    struct lakeml_verdict *verdicts);

/* Count one more queued item, from any context. A full batch or the end of its wait starts a flush. */
void lakeml_service_queue(struct lakeml_service *service);
/* Return whether a batch may go to the worker. If not, queueing only adds latency. */
bool lakeml_service_batches(const struct lakeml_service *service);
/* Return false while the policy is to use no model. */
bool lakeml_service_uses_model(const struct lakeml_service *service);
/* Report what a decision cost, in any unit, so that the policy learns if the model helps. Not in NMIs. */
void lakeml_service_outcome(struct lakeml_service *service, bool used_model, u64 cost);

#endif

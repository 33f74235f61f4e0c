// SPDX-License-Identifier: GPL-2.0
/* Triggers a flush when a batch is full or its time is up. The items stay with whoever queued them. */
#include "host.h"

void lakeml_service_queue(struct lakeml_service *service)
{
	u32 waiting = atomic_inc_return(&service->waiting);

	/* Use an irq_work, because a caller in an NMI or in the scheduler cannot wake a task. */
	if (waiting == 1 || waiting == READ_ONCE(service->chooser.info.settings.batch))
		irq_work_queue(&service->wakeup);
}
EXPORT_SYMBOL_GPL(lakeml_service_queue);

static void start_batch(struct irq_work *wakeup)
{
	struct lakeml_service *service = container_of(wakeup, struct lakeml_service, wakeup);
	const struct lakeml_settings *settings = &service->chooser.info.settings;
	u32 wait_us = READ_ONCE(settings->wait_us);

	if (!wait_us || atomic_read(&service->waiting) >= READ_ONCE(settings->batch))
		queue_work(service->queue, &service->work);
	else
		hrtimer_start(&service->timer, (u64)wait_us * NSEC_PER_USEC, HRTIMER_MODE_REL);
}

static enum hrtimer_restart wait_expired(struct hrtimer *timer)
{
	struct lakeml_service *service = container_of(timer, struct lakeml_service, timer);

	queue_work(service->queue, &service->work);
	return HRTIMER_NORESTART;
}

static void flush(struct work_struct *work)
{
	struct lakeml_service *service = container_of(work, struct lakeml_service, work);
	u32 left, count;

	/* Cancel before counting, so that an item which arrives after the count keeps its timer. */
	hrtimer_try_to_cancel(&service->timer);
	for (left = atomic_xchg(&service->waiting, 0); left; left -= count) {
		count = min(left, READ_ONCE(service->chooser.info.settings.batch));
		service->flush(service->context, count);
		cond_resched();
	}
}

int lakeml_batcher_init(struct lakeml_service *service)
{
	init_irq_work(&service->wakeup, start_batch);
	hrtimer_setup(&service->timer, wait_expired, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	INIT_WORK(&service->work, flush);
	/* Each service has its own workqueue, because one service's I/O may wait for another's. */
	service->queue = alloc_ordered_workqueue("lakeml-%.16s", WQ_MEM_RECLAIM | WQ_HIGHPRI, service->chooser.info.name);
	return service->queue ? 0 : -ENOMEM;
}

/* Flush the items that are still queued, and stop the batcher. */
void lakeml_batcher_exit(struct lakeml_service *service)
{
	irq_work_sync(&service->wakeup);
	hrtimer_cancel(&service->timer);
	queue_work(service->queue, &service->work);
	destroy_workqueue(service->queue);
}

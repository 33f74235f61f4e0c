// SPDX-License-Identifier: GPL-2.0
/* Batches by size or by time. It only counts: the items stay with whoever queued them. */
#include "host.h"

void lakeml_service_queue(struct lakeml_service *service)
{
	u32 waiting = atomic_inc_return(&service->waiting);

	/* Through an interrupt, because an NMI or the scheduler may wake nobody. */
	if (waiting == 1 || waiting == READ_ONCE(service->chooser.info.settings.batch))
		irq_work_queue(&service->nudge);
}
EXPORT_SYMBOL_GPL(lakeml_service_queue);

static void nudged(struct irq_work *nudge)
{
	struct lakeml_service *service = container_of(nudge, struct lakeml_service, nudge);
	const struct lakeml_settings *settings = &service->chooser.info.settings;
	u32 wait_us = READ_ONCE(settings->wait_us);

	if (!wait_us || atomic_read(&service->waiting) >= READ_ONCE(settings->batch))
		queue_work(service->queue, &service->work);
	else
		hrtimer_start(&service->timer, (u64)wait_us * NSEC_PER_USEC, HRTIMER_MODE_REL);
}

static enum hrtimer_restart time_is_up(struct hrtimer *timer)
{
	struct lakeml_service *service = container_of(timer, struct lakeml_service, timer);

	queue_work(service->queue, &service->work);
	return HRTIMER_NORESTART;
}

static void flush(struct work_struct *work)
{
	struct lakeml_service *service = container_of(work, struct lakeml_service, work);
	u32 left, count;

	/* In this order, so that an item which comes after the count keeps its timer. */
	hrtimer_try_to_cancel(&service->timer);
	for (left = atomic_xchg(&service->waiting, 0); left; left -= count) {
		count = min(left, READ_ONCE(service->chooser.info.settings.batch));
		service->flush(service->context, count);
		cond_resched();
	}
}

int lakeml_batcher_init(struct lakeml_service *service)
{
	init_irq_work(&service->nudge, nudged);
	hrtimer_setup(&service->timer, time_is_up, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
	INIT_WORK(&service->work, flush);
	/* One for each, because a service's I/O may wait for another's. */
	service->queue = alloc_ordered_workqueue("lakeml-%.16s", WQ_MEM_RECLAIM | WQ_HIGHPRI, service->chooser.info.name);
	return service->queue ? 0 : -ENOMEM;
}

/* What still waits is flushed. */
void lakeml_batcher_exit(struct lakeml_service *service)
{
	irq_work_sync(&service->nudge);
	hrtimer_cancel(&service->timer);
	queue_work(service->queue, &service->work);
	destroy_workqueue(service->queue);
}

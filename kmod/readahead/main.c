// SPDX-License-Identifier: GPL-2.0
/* The two readahead hooks. They share their probes, and the clock that ends each window. */
#include <linux/module.h>
#include <linux/workqueue.h>

#include "readahead.h"

static void tick(struct work_struct *work);
static DECLARE_DELAYED_WORK(ticker, tick);
/* Held while windows end, and to turn a scope off. */
static DEFINE_MUTEX(closing);
static u64 window_begin;

static void begin_window(u64 now)
{
	window_begin = now;
	queue_delayed_work(system_highpri_wq, &ticker, msecs_to_jiffies(READ_ONCE(window_ms)));
}

static void tick(struct work_struct *work)
{
	u64 now = ktime_get_ns();

	log_replay();
	mutex_lock(&closing);
	streams_close(&by_device, window_begin, now);
	streams_close(&by_file, window_begin, now);
	mutex_unlock(&closing);
	opens_sweep(LAKEML_IDLE_WINDOWS);
	begin_window(now);
}

static void forget_events(void)
{
	log_replay();
	streams_reset(&by_device);
	streams_reset(&by_file);
}

static int attach(struct lakeml_hook *hook)
{
	struct scope *scope = container_of(hook, struct scope, hook);

	/* The registry is kept when the hook goes off, so that its last vectors can be read. */
	if (IS_ERR_OR_NULL(scope->registry))
		scope->registry = streams_registry(scope);
	if (IS_ERR(scope->registry))
		return PTR_ERR(scope->registry);
	if (!by_device.on && !by_file.on) {
		int err = events_start();

		if (err) {
			forget_events();
			return err;
		}
		begin_window(ktime_get_ns());
	}
	mutex_lock(&closing);
	WRITE_ONCE(scope->on, true);
	mutex_unlock(&closing);
	return 0;
}

static void detach(struct lakeml_hook *hook)
{
	mutex_lock(&closing);
	WRITE_ONCE(container_of(hook, struct scope, hook)->on, false);
	mutex_unlock(&closing);
	if (by_device.on || by_file.on) {
		synchronize_rcu();
		return;
	}
	events_stop();
	cancel_delayed_work_sync(&ticker);
	forget_events();
}

/* If the other hook still enforces, each file gets its choice again at its next read or fault. */
static void stand_down(struct lakeml_hook *hook)
{
	opens_sweep(0);
}

#define SCOPE(slot, row_bits, count) {				\
	.hook = {						\
		.name = slot,					\
		.function = "handle_mm_fault",			\
		/* The end of a window may run the model 4,096 times. */	\
		.max_cost = 1 << 16,				\
		.features = lakeml_window_names,		\
		.decimals = lakeml_window_decimals,		\
		.feature_count = count,				\
		.can_enforce = true,				\
		.health = "estimated device time for each page used", \
		.measure_health = streams_health,		\
		/* Twice that of a scan with the default readahead. */ \
		.health_floor = 22000,				\
		.attach = attach,				\
		.detach = detach,				\
		.stand_down = stand_down,			\
	},							\
	.rows = (struct stream_row[1 << row_bits]){},		\
	.bits = row_bits,					\
}

struct scope by_device = SCOPE("readahead", DEVICE_BITS, LAKEML_WINDOW_FEATURES);
struct scope by_file = SCOPE("readahead.file", FILE_BITS, LAKEML_FILE_FEATURES);

static void remove_scope(struct scope *scope)
{
	lakeml_hook_unregister(&scope->hook);
	if (!IS_ERR_OR_NULL(scope->registry))
		lakeml_destroy_registry(scope->registry);
}

static int __init readahead_init(void)
{
	int err = log_init();

	if (err)
		return err;
	opens_init();
	err = lakeml_hook_register(&by_device.hook);
	if (err)
		goto err_log;
	err = lakeml_hook_register(&by_file.hook);
	if (err)
		goto err_device;
	return 0;

err_device:
	remove_scope(&by_device);
err_log:
	log_exit();
	return err;
}

static void __exit readahead_exit(void)
{
	remove_scope(&by_file);
	remove_scope(&by_device);
	log_exit();
}

module_init(readahead_init);
module_exit(readahead_exit);
MODULE_DESCRIPTION("lakeml's hooks on readahead");
MODULE_LICENSE("GPL");

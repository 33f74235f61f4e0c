// SPDX-License-Identifier: GPL-2.0
/* Uses the feature registry as another module would. It loads only if every check holds. */
#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/module.h>

#include "compat.h"
#include "lakeml_registry.h"

#define CHECK(holds) ((holds) ? (void)0 : (void)(failed = true, pr_err("line %d: %s\n", __LINE__, #holds)))
#define VALUE(n, index, entry) \
	lakeml_vector_value(registry, (void *)batch + (n) * lakeml_vector_size(registry), index, entry)

enum { PENDING, LATENCY, TAG };
static const struct lakeml_feature schema[] = { { "pending", 4, 1 }, { "latency", 8, 3 }, { "tag", 11, 1 } };
static struct lakeml_registry *registry;
static u64 batch[4096];
static bool failed;

static void commit(s64 n)
{
	lakeml_begin_fv_capture(registry, 10 * n);
	CHECK(!lakeml_capture_feature(registry, LATENCY, &n, sizeof(n)));
	CHECK(!lakeml_capture_feature_incr(registry, PENDING, -1));
	CHECK(!lakeml_commit_fv_capture(registry, 10 * n + 5));
}

static int on_cpu(const struct lakeml_classifier *self, const struct lakeml_registry *from,
		  const void *vectors, u32 count, s64 *scores)
{
	while (count--)
		scores[count] = 2 * lakeml_vector_value(from, vectors + count * lakeml_vector_size(from), LATENCY, 0);
	return 0;
}

static int on_gpu(const struct lakeml_classifier *self, const struct lakeml_registry *from,
		  const void *vectors, u32 count, s64 *scores)
{
	scores[0] = -7;
	return count == 3 ? -EIO : 0;
}

static enum lakeml_arch by_size(const struct lakeml_policy *self, u32 count)
{
	return count > 1 ? LAKEML_ARCH_GPU : LAKEML_ARCH_CPU;
}

static const struct lakeml_classifier cpu = { on_cpu }, gpu = { on_gpu };
static const struct lakeml_policy policy = { by_size };

static void check_in_order(void)
{
	const struct lakeml_feature twice[] = { { "a", 8, 1 }, { "a", 8, 1 } };
	struct lakeml_registry *other = lakeml_get_registry("sda", "test");
	s64 scores[4], n;

	CHECK(other == registry && !lakeml_get_registry("sda", "none"));
	lakeml_put_registry(other);
	CHECK(PTR_ERR(lakeml_create_registry("sda", "test", schema, 3, 4)) == -EEXIST);
	CHECK(PTR_ERR(lakeml_create_registry("x", "test", twice, 2, 4)) == -EINVAL);
	CHECK(PTR_ERR(lakeml_create_registry("x", "test", schema, 3, U32_MAX)) == -E2BIG);
	CHECK(lakeml_feature_index(registry, "tag") == TAG && lakeml_feature_index(registry, "x") < 0);
	CHECK(lakeml_capture_feature(registry, PENDING, &n, 8) == -EINVAL);
	CHECK(lakeml_capture_feature_incr(registry, TAG, 1) == -EINVAL);
	CHECK(!lakeml_capture_feature(registry, TAG, "hello world", 11));

	for (n = 1; n <= 3; n++)
		commit(n);
	CHECK(lakeml_get_features(registry, LAKEML_ALL_VECTORS, batch, 9) == 3);
	CHECK(VALUE(0, LATENCY, 0) == 1 && VALUE(0, LATENCY, 1) == 0 && VALUE(2, LATENCY, 2) == 1);
	CHECK(VALUE(2, PENDING, 0) == -3 && VALUE(0, LATENCY, 3) == LAKEML_MISSING);

	CHECK(lakeml_score_features(registry, batch, 3, scores) == -ENODEV);
	lakeml_register_classifier(registry, LAKEML_ARCH_CPU, &cpu);
	lakeml_register_classifier(registry, LAKEML_ARCH_GPU, &gpu);
	lakeml_register_policy(registry, &policy);
	CHECK(lakeml_score_features(registry, batch, 1, scores) == LAKEML_ARCH_CPU && scores[0] == 2);
	CHECK(lakeml_score_features(registry, batch, 2, scores) == LAKEML_ARCH_GPU && scores[0] == -7);
	CHECK(lakeml_score_features(registry, batch, 3, scores) == LAKEML_ARCH_CPU && scores[2] == 6);

	CHECK(lakeml_get_features(registry, 35, batch, 9) == 2);
	CHECK(lakeml_get_features_at(registry, 22, (void *)batch) && VALUE(0, LATENCY, 0) == 2);
	CHECK(!lakeml_get_features_at(registry, 27, (void *)batch));
	lakeml_truncate_features(registry, 35);
	CHECK(lakeml_get_features(registry, LAKEML_ALL_VECTORS, batch, 9) == 1 && VALUE(0, LATENCY, 2) == 1);
	/* This leaves 7 to 10 for Python, and 3 to 6 lost. */
	for (n = 4; n <= 10; n++)
		commit(n);
}

static struct lakeml_registry *busy;
static atomic_t tried, refused, interrupts;

static void add_one(void)
{
	lakeml_capture_feature_incr(busy, LATENCY, 1);
	if (lakeml_commit_fv_capture(busy, atomic_inc_return(&tried)))
		atomic_inc(&refused);
}

static enum hrtimer_restart interrupt(struct hrtimer *timer)
{
	add_one();
	atomic_inc(&interrupts);
	hrtimer_forward_now(timer, 500000);
	return HRTIMER_RESTART;
}

/* A timer on the same CPU commits in the middle of the thread's commits. */
static int writer(void *timer)
{
	hrtimer_setup(timer, interrupt, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	hrtimer_start(timer, 0, HRTIMER_MODE_REL_PINNED_HARD);
	while (!kthread_should_stop()) {
		add_one();
		udelay(2);
		cond_resched();
	}
	hrtimer_cancel(timer);
	return 0;
}

static void check_racing(void)
{
	static struct hrtimer timers[2];
	struct task_struct *threads[2];
	u32 pairs = 0, count, i;

	registry = busy = lakeml_create_registry("busy", "test", schema, 3, 16);
	for (i = 0; i < 2; i++)
		threads[i] = kthread_run(writer, &timers[i], "writer");
	while (!failed && (pairs < 50000 || atomic_read(&interrupts) < 2000)) {
		count = lakeml_get_features(busy, LAKEML_ALL_VECTORS, batch, 16);
		for (i = 1; i < count; i++) {
			const u64 *vector = (void *)batch + i * lakeml_vector_size(busy);

			if (*vector != 1 + *(u64 *)((void *)vector - lakeml_vector_size(busy)))
				continue;
			CHECK(VALUE(i, LATENCY, 1) == VALUE(i - 1, LATENCY, 0));
			CHECK(VALUE(i, LATENCY, 2) == VALUE(i - 1, LATENCY, 1));
			CHECK(VALUE(i, LATENCY, 0) > *vector);
			pairs++;
		}
		cond_resched();
	}
	for (i = 0; i < 2; i++)
		kthread_stop(threads[i]);
	lakeml_truncate_features(busy, LAKEML_ALL_VECTORS);
	add_one();
	CHECK(lakeml_get_features(busy, LAKEML_ALL_VECTORS, batch, 16) == 1);
	CHECK(VALUE(0, LATENCY, 0) == atomic_read(&tried));
	CHECK(batch[0] + 1 == atomic_read(&tried) - atomic_read(&refused));
	lakeml_destroy_registry(busy);
}

static int __init user_init(void)
{
	check_racing();
	registry = lakeml_create_registry("sda", "test", schema, ARRAY_SIZE(schema), 4);
	check_in_order();
	if (failed)
		lakeml_destroy_registry(registry);
	return failed ? -EINVAL : 0;
}

static void __exit user_exit(void)
{
	lakeml_destroy_registry(registry);
}

module_init(user_init);
module_exit(user_exit);
MODULE_DESCRIPTION("Tests the feature registry");
MODULE_LICENSE("GPL");

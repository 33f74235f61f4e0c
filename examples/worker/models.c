// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The high level: the worker's model `example`, asked directly and for a registry's batches. */
#include <linux/ktime.h>
#include <linux/seq_buf.h>

#include "example.h"

#define ROWS	3
#define WIDTH	4
#define OUTPUTS	2

/* Prints the scores, in millionths, of the rows 0 to 3, 4 to 7 and 8 to 11. */
int predict_show(struct seq_file *out, void *unused)
{
	struct lakeml_buffer *rows = lakeml_buffer_get(ROWS * WIDTH * sizeof(s64));
	struct lakeml_buffer *scores = lakeml_buffer_get(ROWS * OUTPUTS * sizeof(s64));
	int err = -ENOMEM, i;
	u64 written;

	if (rows && scores) {
		for (i = 0; i < ROWS * WIDTH; i++)
			((s64 *)rows->data)[i] = i;
		err = lakeml_predict(LAKEML_WITHIN(TIMEOUT_US), "example", rows, ROWS, LAKEML_FORMAT_S64,
				     scores, LAKEML_FORMAT_MILLIONTHS, &written);
	}
	for (i = 0; !err && i < written / sizeof(s64); i++)
		seq_printf(out, "%lld\n", READ_ONCE(((s64 *)scores->data)[i]));
	lakeml_buffer_put(rows);
	lakeml_buffer_put(scores);
	return err;
}

static struct lakeml_registry *registry;
static DEFINE_MUTEX(lock);
static char text[PAGE_SIZE];
static struct seq_buf history;

/* A number that is written to `event` makes a vector: it, and the three before it. */
int event_set(void *unused, u64 value)
{
	lakeml_begin_fv_capture(registry, ktime_get_ns());
	lakeml_capture_feature(registry, 0, &value, sizeof(value));
	return lakeml_commit_fv_capture(registry, ktime_get_ns());
}

static void scored(void *unused, const void *batch, u32 count, const s64 *scores, enum lakeml_side side)
{
	static const char *const sides[] = { "none", "engine", "worker" };
	u32 i;

	mutex_lock(&lock);
	seq_buf_printf(&history, "%s", sides[side]);
	for (i = 0; i < count && side != LAKEML_SIDE_NONE; i++)
		seq_buf_printf(&history, " %lld", scores[i]);
	seq_buf_printf(&history, "\n");
	mutex_unlock(&lock);
}

/* Prints a line for each batch since it was last read: who scored it, and the classes. */
int batches_show(struct seq_file *out, void *unused)
{
	mutex_lock(&lock);
	seq_write(out, text, seq_buf_used(&history));
	seq_buf_clear(&history);
	mutex_unlock(&lock);
	return 0;
}

int batches_init(void)
{
	static const struct lakeml_feature schema[] = { { "value", sizeof(s64), WIDTH } };
	int err;

	seq_buf_init(&history, text, sizeof(text) - 1);
	registry = lakeml_create_registry("example", "example", schema, ARRAY_SIZE(schema), 1024);
	if (IS_ERR(registry))
		return PTR_ERR(registry);
	err = lakeml_batch_features(registry, scored, NULL);
	if (err)
		lakeml_destroy_registry(registry);
	return err;
}

void batches_exit(void)
{
	lakeml_destroy_registry(registry);
}

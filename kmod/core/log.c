// SPDX-License-Identifier: GPL-2.0
/* A slot's log of decisions and outcomes. Each is a row of its own, and user space joins them by their key. */
#include <linux/ktime.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "core.h"

static u32 count_features(const struct lakeml_slot *slot, const struct lakeml_binding *binding)
{
	return slot->hook->features ? slot->hook->feature_count : binding->table ? binding->table->fields : 0;
}

/* Return a new row whose header is filled in, or NULL. The caller is an RCU reader. */
static struct lakeml_log_row *add_row(struct lakeml_capture *log, enum lakeml_log_kind kind, u64 key, s64 value)
{
	struct lakeml_log_row *row;
	u64 index;

	if (!log)
		return NULL;
	index = atomic64_fetch_inc(&log->seen);
	if (index >= log->capacity)
		return NULL;
	row = (struct lakeml_log_row *)(log->rows + index * log->width);
	*row = (struct lakeml_log_row){ ktime_get_mono_fast_ns(), kind, key, value };
	return row;
}

void lakeml_log_outcome(struct lakeml_slot *slot, enum lakeml_log_kind kind, u64 key, s64 value)
{
	add_row(rcu_dereference_raw(slot->log), kind, key, value);
}

/* Log a choice. @values are the hook's features, or the values of the binding's table. */
void lakeml_log_choice(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values,
		       const struct lakeml_action *choice, s64 usual)
{
	struct lakeml_capture *log = rcu_dereference_raw(slot->log);
	struct lakeml_log_row *row = add_row(log, LAKEML_LOG_DECISION, choice->key, choice->fallback);
	u32 i;

	if (!row)
		return;
	row->prediction = choice->prediction;
	row->usual = usual;
	row->action = choice->action;
	row->exploration = choice->exploration;
	row->actions = choice->actions;
	/* The table cannot change while a log exists, so the row has room for its fields. */
	for (i = 0; i < count_features(slot, binding); i++)
		row->features[i] = values[slot->hook->features ? i : lakeml_table_fields(binding->table)[i].node];
}

/* Return the log's rows, if there is one, and start a new one of req->arg rows. With 0 rows, stop logging. */
int lakeml_log_swap(struct lakeml_slot *slot, struct lakeml_request *req)
{
	struct lakeml_capture *old = lakeml_locked(slot->log), *new = NULL;
	size_t row_size;
	u64 seen, kept;
	int err = 0;

	if (!slot->hook || !slot->hook->can_enforce || !count_features(slot, lakeml_locked(slot->binding)))
		return req->arg ? lakeml_fail(req, -EOPNOTSUPP, "slot '%s' makes no decisions to log", slot->name) : 0;
	row_size = sizeof(struct lakeml_log_row) + count_features(slot, lakeml_locked(slot->binding)) * sizeof(s64);
	if (req->arg * row_size > LAKEML_MAX_TRANSFER - row_size)
		return lakeml_fail(req, -E2BIG, "a log may take %d bytes", LAKEML_MAX_TRANSFER);
	if (old && req->arg && !req->out_size)
		return lakeml_fail(req, -EBUSY, "slot '%s' is logging its decisions for another command", slot->name);
	if (old && req->out_size && req->out_size < (old->capacity + 1) * row_size)
		return lakeml_fail(req, -ENOSPC, "the log needs a buffer of %zu bytes", (old->capacity + 1) * row_size);
	if (req->arg) {
		/* One more row has room to say how many did not fit. */
		new = kvzalloc(sizeof(*new) + (req->arg + 1) * row_size, GFP_KERNEL | __GFP_NOWARN);
		if (!new)
			return -ENOMEM;
		new->capacity = req->arg;
		new->width = row_size / sizeof(s64);
	}
	rcu_assign_pointer(slot->log, new);
	if (!old)
		return 0;
	synchronize_rcu();
	seen = atomic64_read(&old->seen);
	kept = min_t(u64, seen, old->capacity);
	*(struct lakeml_log_row *)(old->rows + kept * old->width) =
		(struct lakeml_log_row){ ktime_get_mono_fast_ns(), LAKEML_LOG_END, 0, seen - kept };
	req->result = req->out_size ? (kept + 1) * row_size : 0;
	if (copy_to_user(u64_to_user_ptr(req->out), old->rows, req->result))
		err = -EFAULT;
	kvfree(old);
	return err;
}

/* Write a struct lakeml_field for each feature of the log's rows that fits. The result is the bytes written. */
int lakeml_log_features(struct lakeml_slot *slot, struct lakeml_request *req)
{
	const struct lakeml_binding *binding = lakeml_locked(slot->binding);
	struct lakeml_field __user *out = u64_to_user_ptr(req->out);
	const struct lakeml_hook *hook = slot->hook;
	u32 count = hook ? min_t(u64, count_features(slot, binding), req->out_size / sizeof(*out)) : 0, i;

	for (i = 0; i < count; i++) {
		struct lakeml_field field = {};

		if (hook->features) {
			strscpy(field.name, hook->features[i], sizeof(field.name));
			field.decimals = hook->decimals ? hook->decimals[i] : 0;
		} else {
			field = lakeml_table_fields(binding->table)[i];
		}
		if (copy_to_user(out + i, &field, sizeof(field)))
			return -EFAULT;
	}
	req->result = count * sizeof(*out);
	return 0;
}

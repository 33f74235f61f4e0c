// SPDX-License-Identifier: GPL-2.0
/* Keeps the first calls that a hook sees, so that user space can audit its features. */
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "core.h"

int lakeml_capture_start(struct lakeml_slot *slot, struct lakeml_request *req)
{
	const struct lakeml_table *table = lakeml_locked(slot->binding)->table;
	struct lakeml_capture *capture;
	u32 rows = req->arg & ~LAKEML_CAPTURE_EVENTS;
	size_t width, size;

	if (!rows) {
		capture = rcu_replace_pointer(slot->capture, NULL, lockdep_is_held(&lakeml_lock));
		synchronize_rcu();
		kvfree(capture);
		return 0;
	}
	if (!table)
		return lakeml_fail(req, -ENODATA, "slot '%s' has no field table, or no model", slot->name);
	if (lakeml_locked(slot->capture))
		return lakeml_fail(req, -EBUSY, "slot '%s' is capturing calls", slot->name);
	width = table->fields + 2;
	size = rows * width * sizeof(s64);
	if (size > LAKEML_MAX_TRANSFER)
		return lakeml_fail(req, -E2BIG, "a capture may take %d bytes", LAKEML_MAX_TRANSFER);

	capture = kvzalloc(sizeof(*capture) + size, GFP_KERNEL);
	if (!capture)
		return -ENOMEM;
	capture->capacity = rows;
	capture->has_events = req->arg & LAKEML_CAPTURE_EVENTS;
	capture->width = width;
	rcu_assign_pointer(slot->capture, capture);
	req->result = size;
	return 0;
}

/* The table cannot change while a capture exists, so the row has room for its fields. */
static void add_row(struct lakeml_capture *capture, const struct lakeml_table *table, const s64 *values,
		    u64 generation, s64 decision)
{
	const struct lakeml_field *field = lakeml_table_fields(table);
	u64 index = atomic64_fetch_inc(&capture->seen);
	s64 *row;
	u32 i;

	if (index >= capture->capacity)
		return;
	row = capture->rows + index * capture->width;
	for (i = 0; i < table->fields; i++)
		*row++ = values[field[i].node];
	*row++ = generation;
	*row = decision;
}

/* The callers of these two are RCU readers, if only by having interrupts off. */
void lakeml_capture_add(struct lakeml_slot *slot, const struct lakeml_binding *binding,
			const s64 *values, s64 decision)
{
	struct lakeml_capture *capture = rcu_dereference_raw(slot->capture);

	if (capture)
		add_row(capture, binding->table, values, binding->model->generation, decision);
}

void lakeml_capture_add_event(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values)
{
	struct lakeml_capture *capture = rcu_dereference_raw(slot->capture);

	if (capture && capture->has_events)
		add_row(capture, binding->table, values, 0, LAKEML_MISSING);
}

int lakeml_capture_drain(struct lakeml_slot *slot, struct lakeml_request *req)
{
	struct lakeml_capture *capture = lakeml_locked(slot->capture);
	size_t row;
	int err = 0;

	if (!capture)
		return lakeml_fail(req, -ENODATA, "slot '%s' is not capturing calls", slot->name);
	row = capture->width * sizeof(s64);
	if (req->out_size < capture->capacity * row)
		return lakeml_fail(req, -ENOSPC, "the capture needs a buffer of %zu bytes",
				   capture->capacity * row);

	RCU_INIT_POINTER(slot->capture, NULL);
	synchronize_rcu();
	req->result = min_t(u64, atomic64_read(&capture->seen), capture->capacity) * row;
	if (copy_to_user(u64_to_user_ptr(req->out), capture->rows, req->result))
		err = -EFAULT;
	kvfree(capture);
	return err;
}

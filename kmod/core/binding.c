// SPDX-License-Identifier: GPL-2.0
/* Bindings, which connect a model's named inputs to the fields or features that a slot supplies. */
#include <linux/percpu.h>
#include <linux/sched/clock.h>
#include <linux/slab.h>
#include <linux/smp.h>
#include <linux/uaccess.h>

#include "core.h"

static const struct lakeml_field *find_field(const struct lakeml_table *table, const char *name)
{
	const struct lakeml_field *field = lakeml_table_fields(table);
	u32 i;

	for (i = 0; i < table->fields; i++)
		if (!strcmp(field[i].name, name))
			return &field[i];
	return NULL;
}

/* Add the operands of every needed node. They always come earlier, so one pass does. */
static void add_operands(const struct lakeml_table *table, unsigned long *needed)
{
	int i;

	for (i = table->nodes - 1; i >= 0; i--) {
		const struct lakeml_node *node = &lakeml_table_nodes(table)[i];
		const u16 operand[] = { node->a, node->b, node->c };
		u32 j;

		if (!test_bit(i, needed))
			continue;
		for (j = 0; j < lakeml_node_operands(node); j++)
			__set_bit(operand[j], needed);
	}
}

static void list_needed(struct lakeml_binding *binding, const unsigned long *needed)
{
	u32 count = 0, i;

	for_each_set_bit(i, needed, LAKEML_MAX_NODES) {
		binding->first_return_node += i < binding->table->entry_nodes;
		binding->order[count++] = i;
	}
	binding->order[count] = LAKEML_MAX_NODES;
}

static int no_such_feature(struct lakeml_request *req, const char *name, const char *why)
{
	return lakeml_fail(req, -ENODATA, "slot '%s' cannot supply the feature '%s'%s", req->slot, name, why);
}

static bool is_known_at_decision(const struct lakeml_table *table, const struct lakeml_field *field)
{
	const struct lakeml_event_table *events = lakeml_event_table_of(table);

	return events ? field->node != table->label && field->node != events->label_time :
			field->node < table->entry_nodes;
}

static int bind_fields(struct lakeml_binding *binding, struct lakeml_request *req)
{
	const struct lakeml_net *net = &binding->model->engine.net;
	const struct lakeml_table *table = binding->table;
	DECLARE_BITMAP(needed, LAKEML_MAX_NODES) = {};
	u32 i;

	for (i = 0; i < net->inputs; i++) {
		const char *name = net->input[i].name;
		const struct lakeml_field *field = find_field(table, name);

		if (!field)
			return no_such_feature(req, name, "");
		if (!is_known_at_decision(table, field))
			return no_such_feature(req, name, ": it is known only after the decision");
		binding->source[i] = lakeml_source_of(&net->input[i], field->node, field->decimals);
	}
	for (i = 0; i < table->fields; i++)
		if (lakeml_table_fields(table)[i].node == table->label)
			binding->label_decimals = lakeml_table_fields(table)[i].decimals;
	/* History needs every event in full, whichever fields this model reads. */
	if (lakeml_event_table_of(table))
		return 0;
	lakeml_mark_unread(net, binding->source);
	for (i = 0; i < net->inputs; i++)
		if (!binding->source[i].is_unread)
			__set_bit(binding->source[i].value, needed);
	__set_bit(table->label, needed);
	__set_bit(table->scored, needed);
	add_operands(table, needed);
	list_needed(binding, needed);
	return 0;
}

static int bind_tracker(struct lakeml_binding *binding, const struct lakeml_hook *hook,
			struct lakeml_request *req)
{
	const struct lakeml_net *net = &binding->model->engine.net;
	u32 i;

	for (i = 0; i < net->inputs; i++) {
		int index = match_string(hook->features, hook->feature_count, net->input[i].name);

		if (index < 0)
			return no_such_feature(req, net->input[i].name, "");
		binding->source[i] = lakeml_source_of(&net->input[i], index, hook->decimals ? hook->decimals[index] : 0);
	}
	binding->label_decimals = hook->label_decimals;
	return 0;
}

static int bind_inputs(struct lakeml_binding *binding, const struct lakeml_hook *hook,
		       struct lakeml_request *req)
{
	const struct lakeml_net *net = &binding->model->engine.net;
	int err = hook->features ? bind_tracker(binding, hook, req) : bind_fields(binding, req);

	if (err)
		return err;
	binding->workspace_size = L1_CACHE_ALIGN((net->inputs + 1 + net->outputs) * sizeof(s64) +
						 lakeml_engine_scratch(&binding->model->engine, 1));
	binding->workspace = kvcalloc(nr_cpu_ids * LAKEML_CONTEXTS, binding->workspace_size,
				      GFP_KERNEL | __GFP_NOWARN);
	binding->out_of_range = __alloc_percpu(net->inputs * sizeof(u64), sizeof(u64));
	return binding->workspace && binding->out_of_range ? 0 : -ENOMEM;
}

/* Create a binding, which takes its own reference to the model. */
struct lakeml_binding *lakeml_binding_create(const struct lakeml_hook *hook, struct lakeml_model *model,
					     struct lakeml_request *req)
{
	static u64 serial;
	u32 inputs = model ? model->engine.net.inputs : 0;
	struct lakeml_binding *binding;
	int err = -ENOMEM;

	lockdep_assert_held(&lakeml_lock);
	binding = kvzalloc(struct_size(binding, source, inputs) + (LAKEML_MAX_NODES + 1) * sizeof(u16), GFP_KERNEL);
	if (!binding)
		return ERR_PTR(-ENOMEM);
	binding->serial = ++serial;
	binding->order = (u16 *)(binding->source + inputs);
	binding->model = model;
	if (model) {
		kref_get(&model->ref);
		binding->table = model->table;
	}

	binding->counters = alloc_percpu(struct lakeml_counters);
	binding->extra = alloc_percpu(struct lakeml_extra_counters);
	if (binding->counters && binding->extra)
		err = hook && model ? bind_inputs(binding, hook, req) : 0;
	if (err) {
		lakeml_binding_destroy(binding);
		return ERR_PTR(err);
	}
	return binding;
}

void lakeml_binding_destroy(struct lakeml_binding *binding)
{
	kvfree(binding->workspace);
	free_percpu(binding->out_of_range);
	free_percpu(binding->extra);
	free_percpu(binding->counters);
	lakeml_model_put(binding->model);
	kvfree(binding);
}

static noinline void count_out_of_range(const struct lakeml_binding *binding, const s64 *values, const s64 *row)
{
	const struct lakeml_net *net = &binding->model->engine.net;
	u32 i;

	this_cpu_inc(binding->extra->out_of_range);
	for (i = 0; i < net->inputs; i++)
		if (lakeml_is_out_of_range(net, i, row[i]) ||
		    lakeml_loses_precision(&net->input[i], &binding->source[i], values))
			this_cpu_inc(binding->out_of_range[i]);
}

/*
 * Return the model's decision on a call's values. That is LAKEML_MISSING if an input is missing that the
 * model cannot do without, or if the model abstains because its answer might not be the float model's.
 */
LAKEML_HOT s64 lakeml_binding_decide(const struct lakeml_binding *binding, const s64 *values, bool *abstained)
{
	const struct lakeml_net *net = &binding->model->engine.net;
	s64 *row = binding->workspace +
		   (get_cpu() * LAKEML_CONTEXTS + lakeml_context()) * binding->workspace_size;
	s64 *answer = row + net->inputs, decision = LAKEML_MISSING;
	bool timed = this_cpu_inc_return(binding->counters->decisions) % LAKEML_TIME_EVERY == 0;
	u64 started = timed ? local_clock() : 0;
	u32 flags = lakeml_gather(net, binding->source, values, row);

	if (unlikely(flags & LAKEML_LACKS_INPUT))
		goto out;
	flags |= lakeml_engine_run(&binding->model->engine, row, 1, answer, answer + 1 + net->outputs);
	if (flags & LAKEML_RAN_VECTOR)
		this_cpu_inc(binding->counters->vectorized);
	if (flags & LAKEML_OUT_OF_RANGE)
		count_out_of_range(binding, values, row);
	*abstained = flags & LAKEML_UNRELIABLE;
	if (*abstained)
		this_cpu_inc(binding->extra->abstained);
	else
		decision = answer[0];
	if (timed) {
		this_cpu_add(binding->counters->inference_ns, local_clock() - started);
		this_cpu_inc(binding->counters->timed_decisions);
	}
out:
	put_cpu();
	return decision;
}

/*
 * Write a struct lakeml_range_count for each input that fits in the buffer. The result is the bytes
 * written.
 */
int lakeml_binding_ranges(const struct lakeml_binding *binding, struct lakeml_request *req)
{
	struct lakeml_range_count __user *out = u64_to_user_ptr(req->out);
	u32 inputs = binding->out_of_range ? binding->model->engine.net.inputs : 0, i;

	inputs = min_t(u64, inputs, req->out_size / sizeof(*out));
	for (i = 0; i < inputs; i++) {
		struct lakeml_range_count count = {};

		strscpy(count.name, binding->model->engine.net.input[i].name, sizeof(count.name));
		lakeml_sum_percpu(&count.rows, binding->out_of_range + i, sizeof(count.rows));
		if (copy_to_user(out + i, &count, sizeof(count)))
			return -EFAULT;
	}
	req->result = inputs * sizeof(*out);
	return 0;
}

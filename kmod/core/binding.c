// SPDX-License-Identifier: GPL-2.0
/* Joins a model's named inputs to the fields that a slot can supply. */
#include <linux/percpu.h>
#include <linux/slab.h>
#include <linux/smp.h>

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
static void close_needed(struct lakeml_binding *binding)
{
	int i;

	for (i = binding->table->nodes - 1; i >= 0; i--) {
		const struct lakeml_node *node = &lakeml_table_nodes(binding->table)[i];
		const u16 operand[] = { node->a, node->b, node->c };
		u32 j;

		if (!test_bit(i, binding->needed))
			continue;
		for (j = 0; j < lakeml_node_operands(node); j++)
			__set_bit(operand[j], binding->needed);
	}
}

static int bind_inputs(struct lakeml_binding *binding, struct lakeml_request *req)
{
	const struct lakeml_net *net = &binding->model->engine.net;
	const struct lakeml_table *table = binding->table;
	u32 i;

	for (i = 0; i < net->inputs; i++) {
		const char *name = net->input[i].name;
		const struct lakeml_field *field = find_field(table, name);

		if (!field)
			return lakeml_fail(req, -ENODATA, "slot '%s' cannot supply the feature '%s'",
					   req->slot, name);
		if (field->node >= table->entry_nodes)
			return lakeml_fail(req, -ENODATA,
					   "slot '%s' cannot supply the feature '%s': it is known only after the decision",
					   req->slot, name);
		binding->source[i] = field;
		__set_bit(field->node, binding->needed);
	}
	__set_bit(table->label, binding->needed);
	__set_bit(table->scored, binding->needed);
	close_needed(binding);

	binding->workspace_size = L1_CACHE_ALIGN((net->inputs + 1 + net->outputs) * sizeof(s64) +
						 lakeml_engine_scratch(&binding->model->engine, 1));
	binding->workspace = kvcalloc(nr_cpu_ids * LAKEML_CONTEXTS, binding->workspace_size,
				      GFP_KERNEL | __GFP_NOWARN);
	return binding->workspace ? 0 : -ENOMEM;
}

/* Takes its own reference to the model. */
struct lakeml_binding *lakeml_binding_create(struct lakeml_model *model, struct lakeml_request *req)
{
	static u64 serial;
	struct lakeml_binding *binding;
	int err = -ENOMEM;

	lockdep_assert_held(&lakeml_lock);
	binding = kvzalloc(struct_size(binding, source, model ? model->engine.net.inputs : 0), GFP_KERNEL);
	if (!binding)
		return ERR_PTR(-ENOMEM);
	binding->serial = ++serial;
	binding->model = model;
	if (model) {
		kref_get(&model->ref);
		binding->table = model->table;
	}

	binding->counters = alloc_percpu(struct lakeml_counters);
	if (binding->counters)
		err = binding->table ? bind_inputs(binding, req) : 0;
	if (err) {
		lakeml_binding_destroy(binding);
		return ERR_PTR(err);
	}
	return binding;
}

void lakeml_binding_destroy(struct lakeml_binding *binding)
{
	kvfree(binding->workspace);
	free_percpu(binding->counters);
	lakeml_model_put(binding->model);
	kvfree(binding);
}

/* The model's decision on a call's node values, or LAKEML_MISSING if an input is missing. */
s64 lakeml_binding_decide(const struct lakeml_binding *binding, const s64 *values)
{
	const struct lakeml_net *net = &binding->model->engine.net;
	s64 *row = binding->workspace +
		   (get_cpu() * LAKEML_CONTEXTS + lakeml_context()) * binding->workspace_size;
	s64 *answer = row + net->inputs, decision = LAKEML_MISSING;
	u32 i;

	for (i = 0; i < net->inputs; i++) {
		const struct lakeml_field *field = binding->source[i];

		row[i] = values[field->node];
		if (row[i] == LAKEML_MISSING)
			goto out;
		if (field->decimals != net->input[i].decimals)
			row[i] = lakeml_rescale(row[i], field->decimals, net->input[i].decimals);
	}
	if (lakeml_engine_infer(&binding->model->engine, row, 1, answer, answer + 1 + net->outputs))
		this_cpu_inc(binding->counters->vectorized);
	decision = answer[0];
out:
	put_cpu();
	return decision;
}

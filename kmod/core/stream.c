// SPDX-License-Identifier: GPL-2.0
/* Runs an event table: reads each event, keeps its history, runs the model, and scores it later. */
#include <linux/irqflags.h>
#include <linux/ktime.h>
#include <linux/percpu.h>
#include <linux/sched/clock.h>
#include <linux/slab.h>

#include "../uapi/lakeml_bpf_slot.h"
#include "read.h"
#include "stream.h"

/* Predictions that can wait behind an older one for the same key. One event may have to score them all. */
#define SPARE_PREDICTIONS 4096

/*
 * Set while this CPU runs an event of any stream. Interrupts are off then, so only an NMI can find it
 * set, or a probe on something that the event itself calls. Such an event is dropped, which is why no
 * CPU ever waits for a lock of the history that it holds itself.
 */
static DEFINE_PER_CPU(bool, is_busy);

/* What one CPU needs while it runs events. */
struct context {
	struct lakeml_observer observer;
	struct lakeml_stream *stream;
	const struct lakeml_binding *binding;
	const struct lakeml_pass *pass;
	unsigned long irq_flags;
	u64 started_ns;		/* 0 unless this pass is timed */
};

/* Capture a labelled row, score its verdict, and return whether the serving model was wrong. */
static bool score_row(struct context *context, const s64 *values, const struct lakeml_verdict *verdict)
{
	const struct lakeml_binding *binding = context->binding;
	struct lakeml_slot *slot = context->stream->slot;

	lakeml_capture_add(slot, binding, values, verdict->binding == binding->serial ? verdict->decision : LAKEML_MISSING);
	return lakeml_slot_score(slot, binding, values[binding->table->label], verdict);
}

static void predict(struct lakeml_observer *observer, const s64 *values, struct lakeml_waiting *waiting)
{
	struct context *context = container_of(observer, struct context, observer);
	const struct lakeml_event_table *table = context->stream->table;
	struct lakeml_counters __percpu *counters = context->binding->counters;
	struct lakeml_call *call = context->pass->call;
	struct lakeml_verdict verdict = { .decision = LAKEML_MISSING };
	bool lacks_label = table->label_key == LAKEML_NONE && values[table->header.label] == LAKEML_MISSING;

	this_cpu_inc(counters->calls);
	if (context->started_ns) {
		this_cpu_add(counters->feature_ns, local_clock() - context->started_ns);
		this_cpu_inc(counters->timed_calls);
	}
	if (values[table->header.scored] == LAKEML_MISSING || (values[table->header.scored] && lacks_label))
		this_cpu_inc(counters->missing);
	else if (values[table->header.scored])
		lakeml_slot_predict(context->stream->slot, context->binding, values, &verdict);
	if (call)
		call->decision = verdict.decision;
	if (call && context->stream->slot->hook->can_enforce && !table->header.watch_only)
		call->decision = lakeml_slot_explore(context->stream->slot, context->binding, values, verdict.decision,
						     LAKEML_MISSING);
	if (waiting) {
		waiting->note[0] = verdict.binding;
		waiting->note[1] = verdict.decision;
		waiting->note[2] = verdict.trial;
		waiting->note[3] = verdict.trial_decision;
	} else if (table->label_key == LAKEML_NONE && !lacks_label) {
		score_row(context, values, &verdict);
	}
}

static void score(struct lakeml_observer *observer, const struct lakeml_waiting *waiting)
{
	struct context *context = container_of(observer, struct context, observer);
	struct lakeml_verdict verdict = { .binding = waiting->note[0], .decision = waiting->note[1],
					  .trial = waiting->note[2], .trial_decision = waiting->note[3] };
	struct lakeml_call *call = context->pass ? context->pass->call : NULL;
	bool was_wrong = score_row(context, waiting->values, &verdict);

	/* The call's decision is not the model's if the slot has explored. */
	if (call && context->stream->table->label_is_result)
		call->differs = call->decision == verdict.decision ?
				was_wrong : call->decision != waiting->values[context->binding->table->label];
}

static void leave(struct context *context)
{
	__this_cpu_write(is_busy, false);
	raw_local_irq_restore(context->irq_flags);
}

/* Take this CPU for a stream, until leave(). Return false if the event cannot run. */
static bool enter(struct context *context, struct lakeml_stream *stream)
{
	/* With interrupts off, RCU keeps the binding. An idle CPU that RCU ignores must not touch it. */
	raw_local_irq_save(context->irq_flags);
	if (!rcu_is_watching()) {
		atomic_inc(&stream->unwatched);
		goto skip;
	}
	context->binding = rcu_dereference_raw(stream->slot->binding);
	if (READ_ONCE(context->binding->stream) != stream)
		goto skip;
	if (this_cpu_xchg(is_busy, true)) {
		this_cpu_inc(context->binding->extra->dropped);
		goto skip;
	}
	context->stream = stream;
	context->observer = (struct lakeml_observer){ ktime_get_mono_fast_ns, predict, score,
						      &this_cpu_ptr(context->binding->extra)->history };
	return true;
skip:
	raw_local_irq_restore(context->irq_flags);
	return false;
}

static __always_inline s64 read_at_site(const struct lakeml_node *node, s64 address, void *data)
{
	const struct context *context = data;

	if (node->op == LAKEML_OP_COUNTER)
		return lakeml_counter_read(this_cpu_ptr(context->stream->scratch)->counter[node->imm]);
	if (node->op == LAKEML_OP_ARG && context->pass->arguments)
		return context->pass->arguments[node->imm];
	return lakeml_read_kernel(node, address, context->pass->regs);
}

static void evaluate(struct context *context, const struct lakeml_site *site, s64 *nodes, u32 from, u32 to)
{
	for (; from < to; from++)
		nodes[from] = lakeml_node_value(&site->node[from], nodes, context, read_at_site);
}

static void run_event(struct context *context, u32 type, const s64 *nodes)
{
	const struct lakeml_event_table *table = context->stream->table;
	s64 *values = this_cpu_ptr(context->stream->scratch)->registers;
	const u16 *node = table->type[type].node;
	u32 i;

	values[LAKEML_REGISTER_TYPE] = type;
	for (i = LAKEML_FIRST_COLUMN; i < table->header.fields; i++)
		values[i] = i < table->columns && node[i] != LAKEML_NONE ? nodes[node[i]] : LAKEML_MISSING;
	lakeml_history_add(context->stream->history, values, &context->observer);
	lakeml_capture_add_event(context->stream->slot, context->binding, values);
}

static bool is_next_timed(const struct lakeml_binding *binding)
{
	return this_cpu_read(binding->counters->calls) % LAKEML_TIME_EVERY == LAKEML_TIME_EVERY - 1;
}

bool lakeml_stream_pass(struct lakeml_stream *stream, const struct lakeml_pass *pass)
{
	const struct lakeml_event_table *table = stream->table;
	const struct lakeml_site *site = &table->site[pass->site];
	struct context context = { .pass = pass };
	bool is_wanted = true;
	s64 *nodes;
	u32 i;

	if (!enter(&context, stream))
		return false;
	if (!pass->site && is_next_timed(context.binding))
		context.started_ns = local_clock();
	if (!pass->site)
		lakeml_engine_prefetch(&context.binding->model->engine);
	nodes = pass->nodes ?: this_cpu_ptr(stream->scratch)->nodes;
	if (pass->at_return) {
		evaluate(&context, site, nodes, site->entry_nodes, site->nodes);
	} else {
		evaluate(&context, site, nodes, 0, site->filter_nodes);
		is_wanted = site->wanted == LAKEML_NONE || lakeml_holds(nodes[site->wanted]);
		evaluate(&context, site, nodes, site->filter_nodes, is_wanted ? site->entry_nodes : 0);
	}
	for (i = 0; is_wanted && i < table->types; i++) {
		const struct lakeml_event_type *type = &table->type[i];

		if (type->site == pass->site && type->at_return == pass->at_return &&
		    (type->filter == LAKEML_NONE || lakeml_holds(nodes[type->filter])))
			run_event(&context, i, nodes);
	}
	leave(&context);
	return is_wanted;
}

bool lakeml_stream_call_enter(const struct lakeml_binding *binding, struct lakeml_call *call, struct pt_regs *regs)
{
	struct lakeml_stream *stream = READ_ONCE(binding->stream);
	struct lakeml_pass pass = { .regs = regs, .nodes = call->values, .call = call };

	call->decision = LAKEML_MISSING;
	call->timed = is_next_timed(binding);
	if (!stream || !lakeml_stream_pass(stream, &pass))
		return false;
	call->binding = stream->serial;
	return (stream->sites_with_return & 1) || stream->slot->hook->can_enforce;
}

s64 lakeml_stream_call_return(const struct lakeml_binding *binding, struct lakeml_call *call, struct pt_regs *regs)
{
	struct lakeml_stream *stream = READ_ONCE(binding->stream);
	struct lakeml_pass pass = { .at_return = true, .regs = regs, .nodes = call->values, .call = call };

	if (!stream || stream->serial != call->binding)
		return LAKEML_MISSING;
	/* If the label comes later, nothing says what the kernel would do, so every decision is the model's. */
	call->differs = !stream->table->label_is_result;
	if (stream->sites_with_return & 1)
		lakeml_stream_pass(stream, &pass);
	call->differs &= call->decision != LAKEML_MISSING;
	return call->decision;
}

static __always_inline s64 read_object(const struct lakeml_node *node, s64 address, void *object)
{
	return node->op == LAKEML_OP_ARG ? *(u64 *)object : lakeml_read_kernel(node, address, NULL);
}

int lakeml_stream_peek(struct lakeml_stream *stream, u32 key_table, u64 object, const u8 *fields, u32 count, s64 *out)
{
	const struct lakeml_key_lookup *lookup = &stream->table->lookup[key_table];
	struct lakeml_scratch *scratch;
	int result = LAKEML_HISTORY_NO_OBJECT;
	s64 key = LAKEML_MISSING;
	struct context context;
	u32 i;

	raw_local_irq_save(context.irq_flags);
	if (this_cpu_xchg(is_busy, true)) {
		raw_local_irq_restore(context.irq_flags);
		return LAKEML_HISTORY_BUSY;
	}
	scratch = this_cpu_ptr(stream->scratch);
	for (i = 0; i < lookup->nodes; i++)
		key = scratch->nodes[i] = lakeml_node_value(&lookup->node[i], scratch->nodes, &object, read_object);
	if (key != LAKEML_MISSING) {
		result = lakeml_history_peek(stream->history, key_table, key, scratch->registers, scratch->copies,
					     ktime_get_mono_fast_ns) ? LAKEML_HISTORY_FOUND : LAKEML_HISTORY_NEW_KEY;
		for (i = 0; i < count; i++)
			out[i] = scratch->registers[fields[i]];
	}
	leave(&context);
	return result;
}

/* Score the predictions whose deadline has passed, although their key has had no event since. */
static void sweep(struct lakeml_stream *stream)
{
	const struct lakeml_event_table *table = stream->table;
	u32 sets = table->label_key != LAKEML_NONE && table->deadline_ns ? table->key[table->label_key].sets : 0;
	u32 set = 0, i;

	while (set < sets) {
		struct context context = {};
		u64 now;

		if (!enter(&context, stream))
			return;
		now = ktime_get_mono_fast_ns();
		for (i = 0; i < 64 && set < sets; i++)
			lakeml_history_expire(stream->history, set++, now, &context.observer);
		leave(&context);
		cond_resched();
	}
}

static void sweep_regularly(struct work_struct *work)
{
	struct lakeml_stream *stream = container_of(work, struct lakeml_stream, sweeper.work);

	sweep(stream);
	queue_delayed_work(lakeml_unbound_wq, &stream->sweeper, msecs_to_jiffies(LAKEML_SWEEP_MS));
}

static void free_stream(struct lakeml_stream *stream)
{
	free_percpu(stream->scratch);
	lakeml_free(stream->history);
	kvfree(stream->table);
	kfree(stream);
}

/* Attach the probes of a binding's event table, with empty history. They take effect once it serves. */
int lakeml_stream_start(struct lakeml_slot *slot, struct lakeml_binding *binding, struct lakeml_request *req)
{
	struct lakeml_stream *stream;
	int err = -ENOMEM;
	u32 i;

	if (!lakeml_event_table_of(binding->table))
		return 0;
	stream = kzalloc(sizeof(*stream), GFP_KERNEL);
	if (!stream)
		return err;
	stream->slot = slot;
	stream->serial = binding->serial;
	stream->scratch = alloc_percpu(struct lakeml_scratch);
	stream->table = kvmalloc(binding->model->table_size, GFP_KERNEL);
	if (stream->table) {
		memcpy((void *)stream->table, (const void *)binding->table, binding->model->table_size);
		stream->history = lakeml_history_create(stream->table, SPARE_PREDICTIONS);
		for (i = 0; i < stream->table->types; i++)
			stream->sites_with_return |= stream->table->type[i].at_return << stream->table->type[i].site;
	}
	if (stream->scratch && stream->history)
		err = lakeml_sites_attach(stream, req);
	if (err) {
		free_stream(stream);
		return err;
	}
	INIT_DELAYED_WORK(&stream->sweeper, sweep_regularly);
	if (stream->table->deadline_ns)
		queue_delayed_work(lakeml_unbound_wq, &stream->sweeper, msecs_to_jiffies(LAKEML_SWEEP_MS));
	/* Pairs with the readers' dependency on the pointer, so that they see a whole stream. */
	smp_store_release(&binding->stream, stream);
	return 0;
}

/* Detach a binding's stream, if it has one, and drop its history. */
void lakeml_stream_stop(struct lakeml_binding *binding)
{
	struct lakeml_stream *stream = binding->stream;

	if (!stream)
		return;
	/* First, because without its probes a key's outcome would go unseen, and its deadline pass. */
	cancel_delayed_work_sync(&stream->sweeper);
	sweep(stream);
	WRITE_ONCE(binding->stream, NULL);
	synchronize_rcu();
	lakeml_sites_detach(stream);
	free_stream(stream);
}

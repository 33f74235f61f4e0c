// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Validates an untrusted event table before it may run. */
#include "history.h"

static bool is_optional_index(u16 index, u32 end)
{
	return index == LAKEML_NONE || index < end;
}

static bool site_is_valid(const struct lakeml_event_table *table, const struct lakeml_site *site)
{
	bool is_function = site->kind == LAKEML_SITE_FUNCTION;
	u32 arguments = is_function ? LAKEML_MAX_ARGS : LAKEML_MAX_TRACE_ARGS, i;

	if (!lakeml_is_name(site->symbol, sizeof(site->symbol)) || site->kind > LAKEML_SITE_TRACEPOINT ||
	    site->nodes > LAKEML_MAX_NODES || site->entry_nodes > site->nodes ||
	    site->filter_nodes > site->entry_nodes || !is_optional_index(site->wanted, site->filter_nodes) ||
	    (!is_function && site->entry_nodes != site->nodes))
		return false;
	for (i = 0; i < site->nodes; i++)
		if (!lakeml_node_is_valid(&site->node[i], i, i < site->entry_nodes, arguments, table->counters))
			return false;
	return true;
}

/* A step may use the registers below @registers, and the key tables that have a bit in @keys. */
static bool step_is_valid(const struct lakeml_event_table *table, const struct lakeml_step *step, u32 registers,
			  u32 keys)
{
	const struct lakeml_node *node = &step->node;
	u32 words = node->op == LAKEML_STEP_PUSH ? node->size : node->op == LAKEML_STEP_DECAYED ? 2 : 1;

	/* The columns hold the keys and the type, which must not change while the event runs. */
	if (step->out < table->columns || step->out >= registers || node->a >= registers || step->reserved)
		return false;
	if (node->op < LAKEML_STEP_COPY)
		return lakeml_node_is_valid(node, registers, true, 0, 0);
	if (node->op < LAKEML_STEP_COUNT)
		return node->size < 64;
	return node->op <= LAKEML_STEP_PUSH && step->key < table->keys && (keys >> step->key & 1) && words &&
	       step->word + words <= table->key[step->key].words;
}

static bool steps_are_valid(const struct lakeml_event_table *table, u32 first, u32 count, u32 registers, u32 keys)
{
	u32 i;

	if (first + count > LAKEML_MAX_STEPS)
		return false;
	for (i = first; i < first + count; i++)
		if (!step_is_valid(table, &table->step[i], registers, keys))
			return false;
	return true;
}

static bool type_is_valid(const struct lakeml_event_table *table, const struct lakeml_event_type *type)
{
	const struct lakeml_site *site;
	u32 nodes, i;

	if (type->site >= table->sites || type->at_return > 1 || type->reserved)
		return false;
	site = &table->site[type->site];
	nodes = type->at_return ? site->nodes : site->entry_nodes;
	for (i = LAKEML_FIRST_COLUMN; i < table->columns; i++)
		if (!is_optional_index(type->node[i], nodes))
			return false;
	return (!type->at_return || site->kind == LAKEML_SITE_FUNCTION) && !(type->keys >> table->keys) &&
	       is_optional_index(type->filter, nodes) && is_optional_index(type->outcome, LAKEML_MAX_REGISTERS) &&
	       steps_are_valid(table, type->first_step, type->steps, LAKEML_MAX_REGISTERS, type->keys);
}

static bool registers_are_valid(const struct lakeml_event_table *table)
{
	const u16 results[] = { table->header.label, table->header.scored, table->label_time, table->previous_label };
	const u16 ends[] = { LAKEML_FIRST_COLUMN, table->columns, table->history_end, table->header.fields,
			     table->first_outcome, table->elapsed };
	u32 i;

	for (i = 1; i < sizeof(ends) / sizeof(*ends); i++)
		if (ends[i] < ends[i - 1])
			return false;
	for (i = 0; i < sizeof(results) / sizeof(*results); i++)
		if (results[i] < table->history_end || results[i] >= table->header.fields)
			return false;
	if (table->header.fields > LAKEML_MAX_FIELDS || table->elapsed >= table->waiting_size ||
	    table->waiting_size > LAKEML_MAX_REGISTERS)
		return false;
	for (i = 0; i < table->header.fields; i++)
		if (table->field[i].node != i || !lakeml_field_is_valid(&table->field[i], table->header.fields))
			return false;
	return true;
}

static bool lookup_is_valid(const struct lakeml_key_lookup *lookup)
{
	u32 i;

	if (lookup->name[LAKEML_NAME_LEN - 1] || lookup->nodes > LAKEML_MAX_KEY_NODES)
		return false;
	for (i = 0; i < lookup->nodes; i++)
		if (!lakeml_node_is_valid(&lookup->node[i], i, true, 1, 0))
			return false;
	return true;
}

static bool keys_are_valid(const struct lakeml_event_table *table)
{
	u32 i;

	for (i = 0; i < table->keys; i++) {
		const struct lakeml_key_table *key = &table->key[i];

		if (!is_optional_index(key->column, table->columns) || key->column == LAKEML_REGISTER_TIME ||
		    key->words > LAKEML_MAX_WORDS || !key->sets || (i == table->label_key && !key->words) ||
		    !lookup_is_valid(&table->lookup[i]))
			return false;
	}
	return is_optional_index(table->label_key, table->keys);
}

const char *lakeml_event_table_check(const struct lakeml_event_table *table, size_t size)
{
	u32 i;

	if (size < sizeof(*table) || table->header.magic != LAKEML_EVENTS_MAGIC || table->header.nodes ||
	    table->header.watch_only > 1 || !lakeml_is_name(table->header.function, sizeof(table->header.function)))
		return "this is not an event table";
	if (table->sites > LAKEML_MAX_SITES || table->types > LAKEML_MAX_EVENT_TYPES ||
	    table->keys > LAKEML_MAX_KEY_TABLES || table->counters > LAKEML_MAX_COUNTERS)
		return "the event table has too many sites, event types, keys or counters";
	if (size != sizeof(*table) + table->sites * sizeof(*table->site))
		return "the event table's size does not match its header";
	if (!registers_are_valid(table) || !keys_are_valid(table))
		return "the event table has an invalid field or key";
	if (lakeml_history_size(table, 0) > LAKEML_MAX_HISTORY)
		return "the probe's history would take more than 256 MiB: lower table_size";
	for (i = 0; i < table->sites; i++)
		if (!site_is_valid(table, &table->site[i]))
			return "the event table has an invalid site";
	for (i = 0; i < table->types; i++)
		if (!type_is_valid(table, &table->type[i]))
			return "the event table has an invalid event type";
	if (table->predicting >= table->types || table->type[table->predicting].site || table->deadline_ns < 0 ||
	    !steps_are_valid(table, table->first_label_step, table->label_steps, table->waiting_size, 0))
		return "the event table has an invalid label";
	return NULL;
}

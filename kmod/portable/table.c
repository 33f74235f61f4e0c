// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "table.h"

u32 lakeml_node_operands(const struct lakeml_node *node)
{
	if (node->op < LAKEML_OP_LOAD || node->op >= LAKEML_OP_CURRENT)
		return 0;
	if (node->op < LAKEML_OP_ADD || node->op == LAKEML_OP_LOG2)
		return 1;
	return node->op == LAKEML_OP_SELECT ? 3 : 2;
}

bool lakeml_node_is_valid(const struct lakeml_node *node, u32 values, bool at_entry, u32 arguments, u32 counters)
{
	const u16 operand[] = { node->a, node->b, node->c };
	u32 i;

	for (i = 0; i < lakeml_node_operands(node); i++)
		if (operand[i] >= values)
			return false;
	switch (node->op) {
	case LAKEML_OP_ARG:
		return at_entry && (u64)node->imm < arguments;
	case LAKEML_OP_COUNTER:
		return (u64)node->imm < counters;
	case LAKEML_OP_RET:
		return !at_entry;
	case LAKEML_OP_LOAD:
		return node->size >= 1 && node->size <= 8;
	case LAKEML_OP_UBITS:
	case LAKEML_OP_SBITS:
		return node->size && (u64)node->imm < 64 && node->imm + node->size <= 64;
	default:
		return node->op < LAKEML_OP_COUNTER;
	}
}

bool lakeml_field_is_valid(const struct lakeml_field *field, u32 values)
{
	return lakeml_is_name(field->name, sizeof(field->name)) && field->node < values &&
	       field->decimals <= LAKEML_MAX_DECIMALS && !memcmp(field->reserved, "\0\0\0\0", sizeof(field->reserved));
}

const char *lakeml_table_check(const struct lakeml_table *table, size_t size)
{
	u32 i;

	if (size < sizeof(*table) || table->magic != LAKEML_TABLE_MAGIC || table->watch_only > 1 ||
	    !lakeml_is_name(table->function, sizeof(table->function)))
		return "this is not a field table";
	if (table->nodes > LAKEML_MAX_NODES || table->fields > LAKEML_MAX_FIELDS)
		return "the field table has more than 480 nodes or 128 fields";
	if (size != sizeof(*table) + table->nodes * sizeof(struct lakeml_node) +
		    table->fields * sizeof(struct lakeml_field))
		return "the field table's size does not match its header";
	if (table->entry_nodes > table->nodes || table->label >= table->nodes ||
	    table->scored >= table->nodes)
		return "the field table's header names a node that it lacks";
	for (i = 0; i < table->nodes; i++)
		if (!lakeml_node_is_valid(&lakeml_table_nodes(table)[i], i, i < table->entry_nodes, LAKEML_MAX_ARGS, 0))
			return "the field table has an invalid node";
	for (i = 0; i < table->fields; i++)
		if (!lakeml_field_is_valid(&lakeml_table_fields(table)[i], table->nodes))
			return "the field table has an invalid field";
	return NULL;
}

s64 lakeml_rescale(s64 value, u32 from, u32 to)
{
	u64 factor = 1, size = lakeml_magnitude(value);
	u32 i;

	for (i = from < to ? to - from : from - to; i; i--)
		factor *= 10;
	if (from > to)
		size = (size + factor / 2) / factor;
	else if (__builtin_mul_overflow(size, factor, &size) || size > S64_MAX)
		size = S64_MAX;
	return value < 0 ? -(s64)size : (s64)size;
}

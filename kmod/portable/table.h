/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Field tables: the features of a hooked function, as straight-line code. */
#ifndef LAKEML_TABLE_H
#define LAKEML_TABLE_H

#include "port.h"
#include "field_ops.h"

/* Returns NULL if an 8-byte-aligned table is safe to evaluate, or what is wrong. */
const char *lakeml_table_check(const struct lakeml_table *table, size_t size);

/* A node may use the values below @values, and that many arguments and performance counters. */
bool lakeml_node_is_valid(const struct lakeml_node *node, u32 values, bool at_entry, u32 arguments, u32 counters);
bool lakeml_field_is_valid(const struct lakeml_field *field, u32 values);

/* How many of a node's a, b and c are operands. */
u32 lakeml_node_operands(const struct lakeml_node *node);

/* Turn a count of 10^-from into one of 10^-to. Rounds half away from zero, and saturates. */
s64 lakeml_rescale(s64 value, u32 from, u32 to);

static inline const struct lakeml_node *lakeml_table_nodes(const struct lakeml_table *table)
{
	return (const void *)(table + 1);
}

static inline const struct lakeml_field *lakeml_table_fields(const struct lakeml_table *table)
{
	return (const void *)(lakeml_table_nodes(table) + table->nodes);
}

/*
 * Evaluate one node, given the values of those before it. outside() supplies
 * what is not arithmetic: arguments, the result, the time, memory and the like.
 */
static __always_inline s64
lakeml_node_value(const struct lakeml_node *node, const s64 *values, void *context,
		  s64 (*outside)(const struct lakeml_node *node, s64 address, void *context))
{
	switch (node->op) {
	case LAKEML_OP_CONST:
		return node->imm;
	case LAKEML_OP_ARG:
	case LAKEML_OP_RET:
	case LAKEML_OP_NOW:
	case LAKEML_OP_CURRENT:
	case LAKEML_OP_CPU:
	case LAKEML_OP_COUNTER:
		return outside(node, 0, context);
	case LAKEML_OP_LOAD:
		if (!values[node->a] || values[node->a] == LAKEML_MISSING)
			return LAKEML_MISSING;
		return outside(node, (u64)values[node->a] + (u64)node->imm, context);
	case LAKEML_OP_UBITS:
	case LAKEML_OP_SBITS:
		return lakeml_op_bits(node->op, values[node->a], node->imm, node->size);
	case LAKEML_OP_LOG2:
		return lakeml_op_log2(values[node->a]);
	case LAKEML_OP_SELECT:
		return lakeml_op_select(values[node->a], values[node->b], values[node->c]);
	default:
		return lakeml_op_binary(node->op, values[node->a], values[node->b]);
	}
}

#endif

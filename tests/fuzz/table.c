/* A field table is refused, or reads only values that it has worked out. */
#include "fuzz.h"

#include "table.h"

static s64 outside(const struct lakeml_node *node, s64 address, void *context)
{
	assert(node->op != LAKEML_OP_LOAD || node->size <= 8);
	assert(node->op != LAKEML_OP_ARG || (u64)node->imm < LAKEML_MAX_ARGS);
	return address ^ node->imm;
}

static void fuzz(struct input *input)
{
	const struct lakeml_table *table = (const void *)input->data;
	s64 *values = NULL;

	if (lakeml_table_check(table, input->size))
		return;
	for (u32 i = 0; i < table->nodes; i++) {
		s64 value = lakeml_node_value(&lakeml_table_nodes(table)[i], values, NULL, outside);

		values = realloc(values, (i + 1) * sizeof(s64));
		values[i] = value;
	}
	for (const struct lakeml_field *field = lakeml_table_fields(table); field < lakeml_table_fields(table) + table->fields; field++)
		lakeml_rescale(values[field->node], field->decimals, strlen(field->name) % (LAKEML_MAX_DECIMALS + 1));
	free(values);
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Runs a forest on rows. */
#include "paths.h"

int lakeml_forest_load(struct lakeml_engine *engine, u32 path, const char **why)
{
	return 0;
}

void lakeml_forest_unload(struct lakeml_engine *engine)
{
}

size_t lakeml_forest_scratch(const struct lakeml_engine *engine, size_t count)
{
	return LAKEML_ALIGNMENT;
}

u32 lakeml_forest_run(const struct lakeml_engine *engine, const s64 *rows, size_t count, s64 *answers,
		      void *scratch)
{
	const struct lakeml_net *net = &engine->net;

	for (; count; count--, rows += net->inputs, answers += 1 + net->outputs) {
		lakeml_forest_scores(net, rows, answers + 1);
		answers[0] = lakeml_decide(net->image->head, answers + 1, net->outputs);
	}
	return 0;
}

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The stopwatch of `lakeml bench`: the same code times natively and inside the module. */
#ifndef LAKEML_TIMING_H
#define LAKEML_TIMING_H

#include "net.h"

/* Returns the path that ran, or a negative errno and the reason. May sleep. */
int lakeml_time(const struct lakeml_timing *job, size_t size, s64 *out, size_t out_size,
		const char **why);

/* wide.c: the baseline of dense loops over 64-bit integers. */
struct lakeml_wide_net {
	const struct lakeml_wide *layer[LAKEML_MAX_LAYERS];
	u32 layers;
	u32 width;
	u64 cost;
};

bool lakeml_wide_parse(struct lakeml_wide_net *net, u32 inputs, const void *model, size_t size);
/* scratch has room for twice the width. One score is binary; the highest of several wins. */
s64 lakeml_wide_decide(const struct lakeml_wide_net *net, const s64 *row, s64 *scratch);

#endif

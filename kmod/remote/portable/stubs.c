// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A stub for each line of lakeml_calls.h. */
#include "remote.h"

#define PASS_VALUE(x)	{ LAKEML_KIND_VALUE, x },
#define PASS_HANDLE(x)	{ LAKEML_KIND_VALUE, x },
#define PASS_ENDS(x)	{ LAKEML_KIND_VALUE, x },
#define PASS_TEXT(x)	{ LAKEML_KIND_TEXT, 0, x },
#define PASS_READS(x)	{ LAKEML_KIND_READS, 0, x },
#define PASS_PARAMS(x)	{ LAKEML_KIND_READS, 0, x },
#define PASS_WRITES(x)	{ LAKEML_KIND_WRITES, 0, x },
#define PASS_SIZE(x)	{ LAKEML_KIND_VALUE },
#define PASS_RESULT(x)	{ LAKEML_KIND_RESULT, 0, x },
#define PASS_NEW(x)	{ LAKEML_KIND_RESULT, 0, x },
#define PASS_LENGTH(x)	{ LAKEML_KIND_LENGTH, x ? x->size : 0, x##_length },
#define PASS_END	{ LAKEML_KIND_END },

#define DEFINE(number, name, ...)								\
	LAKEML_STUB(name, ##__VA_ARGS__)							\
	{											\
		const struct lakeml_argument arguments[] = { LAKEML_EACH(PASS_, ##__VA_ARGS__) };	\
												\
		return lakeml_call(how, number, arguments);					\
	}											\
	EXPORT_SYMBOL_GPL(lakeml_##name);

LAKEML_CALLS(DEFINE)

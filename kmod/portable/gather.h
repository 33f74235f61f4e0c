/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Makes a model's row from the values that a hook has: picks each input's value, and converts its units. */
#ifndef LAKEML_GATHER_H
#define LAKEML_GATHER_H

#include "engine.h"

/* Which of a call's values an input is. This is all that a usual value needs, so the image stays unread. */
struct lakeml_source {
	union {
		s64 factor;	/* from the value's units to the input's, or 0 if that takes a division */
		s64 stand_in;	/* for a value that is not read */
	};
	u16 value;
	u8 decimals;	/* the value's */
	bool is_unread;	/* the model never looks at it, so the hook does not compute the value */
};

struct lakeml_source lakeml_source_of(const struct lakeml_input *input, u16 value, u8 decimals);
/* Mark the inputs that no tree of a forest tests. */
void lakeml_mark_unread(const struct lakeml_net *net, struct lakeml_source *sources);

/* Besides the flags of enum lakeml_run_flag: an input is missing that the model cannot do without. */
#define LAKEML_LACKS_INPUT	0x100

/* Fill the row. Returns LAKEML_LACKS_INPUT, or the flags that a loss of precision calls for, or 0. */
u32 lakeml_gather(const struct lakeml_net *net, const struct lakeml_source *sources, const s64 *values, s64 *row);

/* Return whether converting a value to its input's units has dropped its fraction, or saturated it. */
bool lakeml_loses_precision(const struct lakeml_input *input, const struct lakeml_source *source, const s64 *values);

#endif

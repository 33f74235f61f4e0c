/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* The policy: whether a piece of work runs on the engine, on the worker, or not at all. */
#ifndef LAKEML_CHOOSER_H
#define LAKEML_CHOOSER_H

#include "../../include/lakeml_remote.h"

#define LAKEML_OCTAVES	17
#define LAKEML_TRIALS	7

/* One side's first calls of about one size, as ns for 2^octave rows. */
struct lakeml_trials {
	u64 sorted[LAKEML_TRIALS];
	u32 count;
	u64 ns;			/* their median once there are enough, and then a moving average */
};

/* The policy's state, which is private to chooser.c. */
struct lakeml_chooser {
	struct lakeml_service_info info;
	u64 epoch, model;
	u32 settled;		/* a bit for each octave that is known to stay on the engine */
	struct lakeml_trials trials[LAKEML_OCTAVES][2];
	/* Whether the model helps: the phase under way, and the mean cost without and with it. */
	u64 outcomes, sum, cost[2];
	bool prefers_model;
	/* Supplied by the host. A chooser that only one thread uses needs no lock. */
	unsigned long (*lock)(struct lakeml_chooser *chooser);
	void (*unlock)(struct lakeml_chooser *chooser, unsigned long flags);
	u32 (*overrule)(struct lakeml_chooser *chooser, struct lakeml_choice *choice);
};

#define LAKEML_DEFAULT_SETTINGS(its_rule) \
	{ .rule = its_rule, .busy_percent = 25, .batch = 32, .wait_us = 100, .deadline_us = 100000, .period = 16 }

/* Apply new settings, and discard all measurements. Returns NULL, or why the settings are invalid. */
const char *lakeml_chooser_set(struct lakeml_chooser *chooser, const struct lakeml_settings *settings);
enum lakeml_side lakeml_chooser_run(struct lakeml_chooser *chooser, struct lakeml_work *work);
void lakeml_chooser_outcome(struct lakeml_chooser *chooser, bool used_model, u64 cost);

#endif

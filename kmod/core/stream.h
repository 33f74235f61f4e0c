/* SPDX-License-Identifier: GPL-2.0 */
/* What stream.c, sites.c and bpf_history.c share. */
#ifndef LAKEML_STREAM_H
#define LAKEML_STREAM_H

#include <linux/workqueue.h>

#include "core.h"

/* The probe on one site of an event table. */
struct lakeml_site_probe {
	struct lakeml_stream *stream;
	u32 site;
	enum { SITE_DETACHED, SITE_ENTRY, SITE_RETURN, SITE_TRACEPOINT } kind;
	struct kretprobe function;	/* with SITE_ENTRY, only its kprobe is used */
	struct lakeml_tracepoint tracepoint;
};

/*
 * The probes and the history of an event table, from when its hook is turned on until it is turned off.
 * A stream outlives a push of a model with the same table, so the new model finds the history in place.
 */
struct lakeml_stream {
	struct lakeml_slot *slot;
	u64 serial;
	struct lakeml_event_table *table;
	struct lakeml_history *history;
	u32 sites_with_return;			/* a bit for each site that has an event at its return */
	atomic_t unwatched;			/* events that were dropped because RCU ignored their CPU */
	u32 missed;				/* the missed calls that are in the counters */
	struct lakeml_scratch __percpu *scratch;
	struct delayed_work sweeper;
	struct lakeml_site_probe probe[LAKEML_MAX_SITES];
};

struct lakeml_scratch {
	struct perf_event *counter[LAKEML_MAX_COUNTERS];	/* NULL where this CPU has no such counter */
	s64 nodes[LAKEML_MAX_NODES];
	s64 registers[LAKEML_MAX_REGISTERS];
	s64 copies[2][LAKEML_MAX_WORDS];
};

/* One pass through a site: a tracepoint, or a function's entry or return. */
struct lakeml_pass {
	u32 site;
	bool at_return;
	struct pt_regs *regs;
	const u64 *arguments;		/* of a tracepoint */
	s64 *nodes;			/* kept from the entry to the return; NULL if there is no return */
	struct lakeml_call *call;	/* if the slot's own hook reports the pass */
};

/* Run the events of a pass. Return false if the site's filters dropped it, or it had to be skipped. */
bool lakeml_stream_pass(struct lakeml_stream *stream, const struct lakeml_pass *pass);

/* Write the present values of @count fields for one key. Return an enum lakeml_history_result. Needs RCU. */
int lakeml_stream_peek(struct lakeml_stream *stream, u32 key_table, u64 object, const u8 *fields, u32 count, s64 *out);

int lakeml_sites_attach(struct lakeml_stream *stream, struct lakeml_request *req);
void lakeml_sites_detach(struct lakeml_stream *stream);
s64 lakeml_counter_read(struct perf_event *counter);

#endif

/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * An event table: a probe with several points, keyed history or a label that arrives later. It is
 * pushed in place of a field table.
 *
 * A site is a function or a tracepoint, with the nodes that read the kernel there. Each time it is
 * passed, it gives one event of each of its event types whose filter holds. An event is a row of
 * registers. Its first registers are filled from the site's nodes, and the steps of its type compute
 * the others from those and from the history of the event's keys.
 */
#ifndef _UAPI_LAKEML_EVENTS_H
#define _UAPI_LAKEML_EVENTS_H

#include "lakeml_abi.h"

#define LAKEML_EVENTS_MAGIC	0x54454b4c	/* "LKET" */
#define LAKEML_MAX_SITES	8
#define LAKEML_MAX_EVENT_TYPES	16
#define LAKEML_MAX_KEY_TABLES	8
#define LAKEML_MAX_COUNTERS	8
#define LAKEML_MAX_STEPS	1024
#define LAKEML_MAX_REGISTERS	768
#define LAKEML_MAX_WORDS	256		/* of history, for one key */
#define LAKEML_MAX_HISTORY	(256 << 20)	/* bytes, for all keys of a probe */
#define LAKEML_MAX_TRACE_ARGS	12
#define LAKEML_MAX_KEY_NODES	24
#define LAKEML_WAYS		7		/* the keys in one set of a key table */
#define LAKEML_NONE		0xffff		/* in place of a node, a register or a key table */

/* The registers that every event has. */
#define LAKEML_REGISTER_TIME	0
#define LAKEML_REGISTER_TYPE	1
#define LAKEML_FIRST_COLUMN	2

/* The most wall-clock time between a deadline and the scoring of the predictions that it settles. */
#define LAKEML_SWEEP_MS		100

/*
 * What a step can do besides the arithmetic of enum lakeml_op. Those from COUNT on use the history of
 * the step's key. Each gives its value from before this event, and then takes in a, unless a is missing.
 */
enum lakeml_step_op {
	LAKEML_STEP_COPY = 64,	/* a */
	LAKEML_STEP_SCALE,	/* a * imm / 2^size, rounded and saturated */
	LAKEML_STEP_COUNT,	/* how often a was not 0 */
	LAKEML_STEP_SUM,
	LAKEML_STEP_LOWEST,
	LAKEML_STEP_HIGHEST,
	LAKEML_STEP_AVERAGE,	/* an exponential moving average, in which a has the weight imm / 2^32 */
	LAKEML_STEP_SINCE,	/* the time since a was not 0 */
	LAKEML_STEP_DECAYED,	/* the sum of a * 2^20, halved imm / 2^64 times per ns; takes two words */
	LAKEML_STEP_PEEK,	/* the word; takes nothing in */
	LAKEML_STEP_PUSH,	/* moves size words along by one, and puts a in the first; gives a */
};

/* The operands and the result are registers. */
struct lakeml_step {
	struct lakeml_node node;
	__u16 out;
	__u16 word;
	__u16 key;
	__u16 reserved;
};

struct lakeml_key_table {
	__u16 column;		/* the register that holds the key, or LAKEML_NONE if all events share one */
	__u16 words;
	__u32 sets;
};

/*
 * How a BPF program names a key. The nodes compute it from their one argument, which is a number or the
 * address of an object, and the last has the result. Without nodes, programs cannot name the key.
 */
struct lakeml_key_lookup {
	char name[LAKEML_NAME_LEN];
	__u64 nodes;
	struct lakeml_node node[LAKEML_MAX_KEY_NODES];
};

struct lakeml_event_type {
	__u8 site;
	__u8 at_return;
	__u8 keys;		/* a bit for each key table that the event uses */
	__u8 ends;		/* those among them whose key it ends */
	__u16 filter;		/* the node that is neither 0 nor missing for an event, or LAKEML_NONE */
	__u16 outcome;		/* the register that is so when the event is an outcome, or LAKEML_NONE */
	__u16 first_step;
	__u16 steps;
	__u32 reserved;
	__u16 node[LAKEML_MAX_FIELDS];	/* for each column; LAKEML_NONE leaves it missing */
};

enum lakeml_site_kind {
	LAKEML_SITE_FUNCTION,
	LAKEML_SITE_TRACEPOINT,
};

/* The nodes below filter_nodes run first, and the others only if the node `wanted` holds. */
struct lakeml_site {
	char symbol[LAKEML_NAME_LEN];
	__u16 kind;
	__u16 nodes;
	__u16 entry_nodes;
	__u16 filter_nodes;
	__u16 wanted;		/* or LAKEML_NONE */
	__u16 reserved[3];
	struct lakeml_node node[LAKEML_MAX_NODES];
};

/* The type and the config of a struct perf_event_attr. */
struct lakeml_counter {
	__u32 type;
	__u32 config;
};

/*
 * The registers are, in order: the time, the type and the other columns; the history fields; the other
 * fields; what else the label needs of the predicting event; the outcome's values and the time until it;
 * and the label's intermediate values. Those make up a waiting prediction. The event's own intermediate
 * values follow them.
 */
struct lakeml_event_table {
	/* Has no nodes. Its label, its scored and the node of each field are registers. */
	struct lakeml_table header;
	struct lakeml_field field[LAKEML_MAX_FIELDS];
	__u16 sites;		/* the first has the predicting type */
	__u16 types;
	__u16 keys;
	__u16 counters;
	__u16 predicting;	/* the type of event at which the model runs */
	__u16 columns;		/* the end of the columns */
	__u16 history_end;	/* the end of the history fields, which are -1 where they would be missing */
	__u16 first_outcome;
	__u16 elapsed;		/* the time until the outcome; it follows the outcome's values */
	__u16 waiting_size;	/* the end of a waiting prediction */
	__u16 label_key;	/* the key whose later event is the outcome, or LAKEML_NONE */
	__u16 label_time;	/* when the label became known */
	__u16 previous_label;	/* the key's latest label; the first word of its history keeps it */
	__u16 first_label_step;
	__u16 label_steps;
	__u16 label_is_result;	/* 1 if the outcome is the return of the predicting call */
	__s64 deadline_ns;	/* after this long the label is computed without an outcome; 0 for never */
	struct lakeml_counter counter[LAKEML_MAX_COUNTERS];
	struct lakeml_key_table key[LAKEML_MAX_KEY_TABLES];
	struct lakeml_key_lookup lookup[LAKEML_MAX_KEY_TABLES];
	/* For each field, a bit for each key table that it reads, or LAKEML_NONE if it needs an event. */
	__u16 keys_read[LAKEML_MAX_FIELDS];
	struct lakeml_event_type type[LAKEML_MAX_EVENT_TYPES];
	struct lakeml_step step[LAKEML_MAX_STEPS];
	struct lakeml_site site[];
};

#endif

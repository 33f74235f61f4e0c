/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/* How a BPF program declares a slot, and the history that it reads. Include <linux/types.h> or vmlinux.h first. */
#ifndef _UAPI_LAKEML_BPF_SLOT_H
#define _UAPI_LAKEML_BPF_SLOT_H

#define LAKEML_BPF_MAX_FEATURES	64
#define LAKEML_BPF_DEFAULT_COST	(1 << 15)
#define LAKEML_BPF_MAX_COST	(1 << 18)

/* What the program reports about a decision later. */
enum lakeml_outcome_kind {
	LAKEML_OUTCOME_CLASS,	/* the class that the model should have predicted */
	LAKEML_OUTCOME_NUMBER,	/* the number that it should have predicted */
	LAKEML_OUTCOME_REWARD,	/* how well the action turned out: the higher, the better */
};

struct lakeml_bpf_slot {
	char name[32];
	char features[1024];	/* their names in order, with commas between them */
	char health[64];	/* what the program reports with lakeml_health(); empty for nothing */
	__u64 health_floor;	/* the default guard tolerates any mean up to this one */
	__s64 lowest;		/* the range of the decisions that the program can act on */
	__s64 highest;
	__u16 outcome;		/* an enum lakeml_outcome_kind */
	__u16 effects_last;	/* 1 if a decision acts for over a second, as one for a whole connection does */
	__u32 max_cost;		/* of one inference, in multiply-adds; 0 for the default */
	__u64 handle;		/* lakeml.ko notes here which slot matches; start with 0 */
};

/* With a negative result, every value is the lowest __s64. A model that reads such a value gives no decision. */
enum lakeml_history_result {
	LAKEML_HISTORY_FOUND = 1,
	LAKEML_HISTORY_NEW_KEY = 0,	/* the values are those that a key's first event gets */
	LAKEML_HISTORY_NOT_RUNNING = -1,/* there is no such slot, it is off, or its probe keeps no history */
	LAKEML_HISTORY_NO_KEY = -2,	/* the probe has no such key, or it is a compound one or a task's name */
	LAKEML_HISTORY_NO_FIELD = -3,	/* a field is unknown, or needs another key or an event's own fields */
	LAKEML_HISTORY_BAD_SIZE = -4,	/* there must be one aligned __s64 for each field, and at most 64 */
	LAKEML_HISTORY_NO_OBJECT = -5,	/* the key must be a pointer, and is null or cannot be read */
	LAKEML_HISTORY_BUSY = -6,	/* the program has interrupted lakeml on this CPU, or RCU is not watching */
};

struct lakeml_bpf_history {
	char slot[32];		/* the slot in which the probe runs */
	char key[64];
	char fields[1024];	/* their names in order, with commas between them */
	__u64 cache[10];	/* lakeml.ko notes here where it has found them; start with zeros */
};

#endif

/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/* How a BPF program declares a slot. Include <linux/types.h> or vmlinux.h first. */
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
	__u32 outcome;		/* an enum lakeml_outcome_kind */
	__u32 max_cost;		/* of one inference, in multiply-adds; 0 for the default */
	__u64 handle;		/* lakeml.ko notes here which slot matches; start with 0 */
};

#endif

/* SPDX-License-Identifier: GPL-2.0 */
#ifndef LAKEML_CORE_H
#define LAKEML_CORE_H

#include <linux/bitmap.h>
#include <linux/kref.h>
#include <linux/list.h>
#include <linux/mutex.h>
#include <linux/rcupdate.h>

#include "../include/compat.h"
#include "../include/lakeml.h"
#include "../portable/gather.h"
#include "../portable/history/history.h"

struct lakeml_model {
	struct kref ref;
	u64 generation;
	void *image;
	/* A field table or an event table, which computes its features. NULL unless the hook needs one. */
	struct lakeml_table *table;
	size_t table_size;
	struct lakeml_engine engine;
};

/*
 * A model, or none, ready to serve. A slot publishes one binding through RCU,
 * and only a binding's stream ever changes, so a reader sees a model, its
 * features and its counters that belong together.
 */
struct lakeml_binding {
	/* Every decision reads these, so they share a cache line. */
	u64 serial;
	struct lakeml_model *model;
	const struct lakeml_table *table;	/* the model's */
	struct lakeml_stream *stream;		/* while the hook is on, if that is an event table */
	struct lakeml_counters __percpu *counters;
	void *workspace;			/* one for each CPU and context */
	u32 workspace_size;
	u16 first_return_node;			/* index in order[] of the first node evaluated at return */
	u8 label_decimals;
	u16 *order;				/* the needed nodes, and then LAKEML_MAX_NODES; follows source[] */

	struct lakeml_extra_counters __percpu *extra;
	u64 __percpu *out_of_range;		/* a count for each input */
	struct lakeml_source source[];		/* one for each input */
};

/* Recorded calls. A row holds every field, the model's generation and the decision. */
struct lakeml_capture {
	atomic64_t seen;
	u32 capacity;
	u32 width;
	bool has_events;
	s64 rows[];
};

/* The state of the default guard. */
struct lakeml_guard_state {
	struct lakeml_default_guard status;
	struct lakeml_total start;		/* the health totals when the window began */
	unsigned long began, ends, baseline_expires;
	u32 bad_windows;			/* consecutive windows over the limit */
	u32 patience, decay, lost_checks;	/* see the constants in default_guard.c */
	u64 lowest_bad_figure;			/* the lowest figure of the bad windows after the first */
	u64 previous_figure;			/* for a hook with effects_last: that of the last bad window */
	u64 demand_per_second;			/* of the last bad window */
	u64 asked, differed, overridden;	/* the slot's counters before the bad windows */
	bool is_settling;			/* a check is in its first window, which is not measured */
};

#define LAKEML_MAX_PROBES 8

struct lakeml_slot {
	struct list_head link;
	char name[LAKEML_SLOT_LEN];
	u64 max_cost;
	struct lakeml_binding __rcu *binding;	/* never NULL */
	struct lakeml_binding __rcu *trial;	/* a candidate that runs in shadow beside the serving model */
	struct lakeml_capture __rcu *capture;
	struct lakeml_capture __rcu *log;	/* its rows are struct lakeml_log_row */
	u32 exploration;			/* the probability of a random action, in millionths */
	struct lakeml_model *previous;
	bool is_borrowed;
	struct lakeml_model *own_model;		/* while borrowed: the model to restore, if any */
	struct lakeml_hook *hook;
	enum lakeml_mode mode;
	bool is_paused;				/* the default guard lets the heuristic decide, although in enforce */
	bool is_unguarded;			/* the user has turned the default guard off */
	struct kretprobe *probes[LAKEML_MAX_PROBES];	/* those that the hook has attached */
	u32 dropped;				/* how many of their missed calls are in the counters */
	const char *fault;			/* set once, by lakeml_hook_fault() */

	struct lakeml_guard guard;		/* no user limits while its window_ms is 0 */
	struct lakeml_trip trip;		/* no trip while its time is 0 */
	struct lakeml_total health;
	struct lakeml_total window[LAKEML_FIGURES];	/* the totals when the window began */
	unsigned long window_end;
	struct lakeml_guard_state default_guard;
};

/* Guards the list of slots and every change to one. Readers use RCU. */
extern struct mutex lakeml_lock;
extern struct list_head lakeml_slots;
#define lakeml_locked(pointer) rcu_dereference_protected(pointer, lockdep_is_held(&lakeml_lock))

static inline bool lakeml_is_watch_only(const struct lakeml_model *model)
{
	return model && model->table && model->table->watch_only;
}

/* Return whether a hook's function is in fact a tracepoint, which is written CATEGORY:NAME. */
static inline bool lakeml_is_tracepoint(const char *function)
{
	return strchr(function, ':');
}

/* main.c. Write the reason for user space into the request, and return err. */
__printf(3, 4) int lakeml_fail(struct lakeml_request *req, int err, const char *format, ...);
/* Add up a struct of u64s over the CPUs. */
void lakeml_sum_percpu(void *total, const void __percpu *percpu, size_t size);

/* model.c */
struct lakeml_model *lakeml_model_create(struct lakeml_request *req, u64 max_cost);
void lakeml_model_put(struct lakeml_model *model);
int lakeml_model_infer(const struct lakeml_model *model, struct lakeml_request *req);

/* binding.c */
struct lakeml_binding *lakeml_binding_create(const struct lakeml_hook *hook, struct lakeml_model *model,
					     struct lakeml_request *req);
void lakeml_binding_destroy(struct lakeml_binding *binding);
s64 lakeml_binding_decide(const struct lakeml_binding *binding, const s64 *values, bool *abstained);
int lakeml_binding_ranges(const struct lakeml_binding *binding, struct lakeml_request *req);

/* score.c */
void lakeml_count_agreement(struct lakeml_counters __percpu *counters, s64 decision, s64 label);
bool lakeml_binding_score(const struct lakeml_binding *binding, s64 decision, s64 label);
void lakeml_slot_predict(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values,
			 struct lakeml_verdict *verdict);
bool lakeml_slot_score(struct lakeml_slot *slot, const struct lakeml_binding *binding, s64 label,
		       const struct lakeml_verdict *verdict);

/* One decision of an enforcing hook. lakeml_slot_choose() sets the members from action on. */
struct lakeml_action {
	u64 key;
	s64 fallback;		/* LAKEML_MISSING if the hook does not say */
	s64 prediction;
	s64 action;
	u32 exploration;
	u32 actions;
};

/* call.c, explore.c, log.c */
s64 lakeml_slot_explore(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values,
			s64 prediction, s64 fallback);
bool lakeml_slot_choose(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values,
			struct lakeml_action *choice);
int lakeml_exploration_set(struct lakeml_slot *slot, struct lakeml_request *req);
void lakeml_exploration_review(struct lakeml_slot *slot);
void lakeml_log_choice(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values,
		       const struct lakeml_action *choice, s64 usual);
void lakeml_log_outcome(struct lakeml_slot *slot, enum lakeml_log_kind kind, u64 key, s64 value);
int lakeml_log_swap(struct lakeml_slot *slot, struct lakeml_request *req);
int lakeml_log_features(struct lakeml_slot *slot, struct lakeml_request *req);

/* bpf_slot.c, kfuncs.c */
int lakeml_bpf_slot_create(struct lakeml_request *req);
int lakeml_bpf_slot_destroy(const char *name);
void lakeml_bpf_slots_exit(void);
void lakeml_kfuncs_init(void);

/* stream.c, sites.c */
int lakeml_stream_start(struct lakeml_slot *slot, struct lakeml_binding *binding, struct lakeml_request *req);
void lakeml_stream_stop(struct lakeml_binding *binding);
bool lakeml_stream_call_enter(const struct lakeml_binding *binding, struct lakeml_call *call, struct pt_regs *regs);
s64 lakeml_stream_call_return(const struct lakeml_binding *binding, struct lakeml_call *call, struct pt_regs *regs);
u32 lakeml_stream_newly_missed(struct lakeml_stream *stream);

/* slot.c */
struct lakeml_slot *lakeml_slot_create(const char *name, u64 max_cost, struct lakeml_hook *hook);
void lakeml_slot_destroy(struct lakeml_slot *slot);
struct lakeml_slot *lakeml_slot_named(const char *name);
struct lakeml_slot *lakeml_slot_find(struct lakeml_request *req);
int lakeml_slot_push(struct lakeml_slot *slot, struct lakeml_request *req);
int lakeml_slot_borrow(struct lakeml_slot *slot, struct lakeml_request *req);
int lakeml_slot_give_back(struct lakeml_slot *slot, struct lakeml_request *req);
void lakeml_slot_counters(struct lakeml_slot *slot, struct lakeml_counters *counters);
int lakeml_slot_trial(struct lakeml_slot *slot, struct lakeml_request *req);
int lakeml_slot_rollback(struct lakeml_slot *slot, struct lakeml_request *req);

/* hook.c */
void lakeml_hook_stop_enforcing(struct lakeml_slot *slot);
void lakeml_hook_pause(struct lakeml_slot *slot);
void lakeml_hook_detach(struct lakeml_slot *slot);
const char *lakeml_hook_health(const struct lakeml_hook *hook);
void lakeml_hook_add_probe(struct kretprobe *probe);
void lakeml_hook_count_dropped(struct lakeml_slot *slot);
int lakeml_hook_set_mode(struct lakeml_slot *slot, struct lakeml_request *req);
/* Return the request for which this task is attaching a hook, or NULL. */
struct lakeml_request *lakeml_attach_request(void);

/* guard.c */
int lakeml_guard_set(struct lakeml_slot *slot, struct lakeml_request *req);
void lakeml_guard_restart(struct lakeml_slot *slot);
void lakeml_guard_trip(struct lakeml_slot *slot, enum lakeml_figure figure, u64 value, u64 limit);
void lakeml_guard_exit(void);

/* default_guard.c */
bool lakeml_default_guard_is_on(const struct lakeml_slot *slot);
void lakeml_default_guard_tick(struct lakeml_slot *slot);
void lakeml_default_guard_restart(struct lakeml_slot *slot);

/* probe.c, function.c, stopwatch.c */
int lakeml_kretprobe_attach(struct kretprobe *probe, const char *function, kretprobe_handler_t enter,
			    kretprobe_handler_t leave, size_t data_size);
int lakeml_probe_name(struct lakeml_request *req, char *function);
int lakeml_probe_check(struct lakeml_request *req, const char *function);
int lakeml_probe_check_recursion(struct lakeml_request *req, const char *function);
int lakeml_function_hook(struct lakeml_request *req);
void lakeml_function_exit(void);
int lakeml_stopwatch(struct lakeml_request *req);
void lakeml_stopwatch_exit(void);
int lakeml_probe_cost(struct lakeml_request *req);

/* capture.c */
int lakeml_capture_start(struct lakeml_slot *slot, struct lakeml_request *req);
int lakeml_capture_drain(struct lakeml_slot *slot, struct lakeml_request *req);
void lakeml_capture_add(struct lakeml_slot *slot, const struct lakeml_binding *binding,
			const s64 *values, s64 decision);
void lakeml_capture_add_event(struct lakeml_slot *slot, const struct lakeml_binding *binding, const s64 *values);

/* registry.c */
int lakeml_registries_list(struct lakeml_request *req);
int lakeml_registry_take(struct lakeml_request *req);

/* device.c, netlink.c */
int lakeml_device_init(void);
void lakeml_device_exit(void);
int lakeml_netlink_init(void);
void lakeml_netlink_exit(void);
void lakeml_netlink_event(struct lakeml_slot *slot);
extern struct genl_family lakeml_family;

#endif

/* SPDX-License-Identifier: GPL-2.0 */
/* What lakeml.ko exports to the modules of subsystems. */
#ifndef LAKEML_H
#define LAKEML_H

#include <linux/capability.h>
#include <linux/kprobes.h>
#include <linux/ptrace.h>
#include <linux/types.h>

#include "../uapi/lakeml_abi.h"

struct lakeml_bpf_slot;
struct lakeml_slot;
struct tracepoint;

/* Running totals. A figure is the increase of @sum divided by the increase of @count. */
struct lakeml_total {
	u64 sum;
	u64 count;
	u64 demand;	/* the amount of work offered; leave it at 0 if @count measures that */
};

/**
 * struct lakeml_hook - a decision point in the kernel at which a model runs
 * @name: the name of the hook and of its slot
 * @function: the kernel function that decides; a field table reads its arguments
 * @max_cost: the most multiply-adds that one decision may take here
 * @features: the names of the features that the module computes; NULL if a field table supplies them
 * @decimals: if set, each feature counts units of 10^-decimals, and not of 1
 * @label_decimals: the same for the label that is passed to lakeml_hook_judge_value()
 * @feature_count: the number of @features
 * @actions: if set, the hook's decisions are 0 to @actions - 1, and it can explore them without a model
 * @can_enforce: whether the module acts on decisions, and is safe whatever they are
 * @without_fpu: whether models must keep to the scalar path
 * @compares_in_bulk: whether the module calls lakeml_hook_compare() other than once for each decision
 * @health: the name of the health figure, which a bad model raises
 * @measure_health: add new samples to a total; runs every 50 ms while the hook is on, and may sleep.
 *	Without it, the figure of a hook with a field table is the time of the hooked function.
 * @health_is_ratio: whether the figure counts millionths, and not nanoseconds
 * @health_floor: the default guard tolerates any figure up to this one
 * @effects_last: whether decisions have lasting effects, as page moves do. The default guard then cannot
 *	check what the heuristic would achieve, and trips once the figure stays high without improving.
 * @attach: if set, start to report calls; runs when the mode leaves off, and may sleep
 * @detach: stop, and return only once no call is being reported
 * @stand_down: if set, undo what was enforced; runs once no RCU reader still sees enforce, and may sleep
 * @slot: private to lakeml.ko
 * @declaration: private to lakeml.ko
 * @refusal: if set, a constant string for the status: what the hook refuses to do now, and why
 */
struct lakeml_hook {
	const char *name;
	const char *function;
	u64 max_cost;
	const char *const *features;
	const u8 *decimals;
	u8 label_decimals;
	u32 feature_count;
	u32 actions;
	bool can_enforce;
	bool without_fpu;
	bool compares_in_bulk;
	bool health_is_ratio;
	bool effects_last;
	u64 health_floor;
	const char *health;
	void (*measure_health)(struct lakeml_hook *hook, struct lakeml_total *total);
	int (*attach)(struct lakeml_hook *hook);
	void (*detach)(struct lakeml_hook *hook);
	void (*stand_down)(struct lakeml_hook *hook);
	struct lakeml_slot *slot;
	const struct lakeml_bpf_slot *declaration;
	const char *refusal;
};

/* One call of the hooked function, from its entry to its return. */
struct lakeml_call {
	u64 binding;
	bool whole;		/* evaluate every field, not only those that the model needs */
	bool timed;
	bool differs;		/* after the return: whether the model's decision is not the kernel's */
	u32 feature_ns;
	u64 entered_ns;
	s64 decision;		/* of a model that has run at the entry, as that of an event table does */
	s64 values[LAKEML_MAX_NODES];
};

int lakeml_hook_register(struct lakeml_hook *hook);
void lakeml_hook_unregister(struct lakeml_hook *hook);
/*
 * Attach a kretprobe, from a hook's attach(). Undo it with unregister_kretprobe(). The calls that
 * the probe misses are counted as `dropped`.
 */
int lakeml_probe_attach(struct kretprobe *probe, const char *function, kretprobe_handler_t enter,
			kretprobe_handler_t leave, size_t data_size);

struct lakeml_tracepoint {
	const char *name;
	void *handler;		/* takes @data, and then the tracepoint's arguments */
	struct tracepoint *found;
	void *data;
};

/*
 * Attach to a tracepoint by name, even if the kernel does not export it. Detaching waits for the
 * handler to return. Newer kernels may run the handler preemptibly, and outside any RCU read
 * section.
 */
int lakeml_tracepoint_attach(struct lakeml_tracepoint *point);
void lakeml_tracepoint_detach(struct lakeml_tracepoint *point);

/* A kprobe on a function's entry if @enter is set, and otherwise a tracepoint. Skipped if unnamed. */
struct lakeml_point {
	const char *name;
	kprobe_pre_handler_t enter;
	void *trace;
	bool redirects;		/* enter() may change the instruction pointer, and then returns 1 */
	struct kprobe probe;
	struct lakeml_tracepoint tracepoint;
	bool external;		/* only other files call the function, so no call can bypass it for a clone */
};

/* The build fails unless the kernel's headers give the function that result and those arguments. */
#define lakeml_assert_prototype(function, result, ...)						\
	static_assert(__same_type(&function, result (*)(__VA_ARGS__)),				\
		      "this kernel has another prototype for " #function)

/*
 * The point for a tracepoint, whose header in <trace/events/> must be included. The build fails
 * unless the handler has the tracepoint's whole prototype, as control-flow integrity (CFI) demands.
 */
#define LAKEML_TRACEPOINT(event, handler) {							\
	#event,											\
	.trace = _Generic(&check_trace_callback_type_##event, void (*)(typeof(&handler)): handler),	\
}

/*
 * Attach all points in order, or none. Detaching goes in reverse order, and waits for the handlers.
 * A function is refused if the compiler has cloned it (as NAME.part.0, say), because the probe
 * would miss the calls to the clone.
 */
int lakeml_points_attach(struct lakeml_point *points, u32 count);
void lakeml_points_detach(struct lakeml_point *points, u32 count);

/* Read an argument of the probed function, inside an enter() handler. */
#define lakeml_argument(type, number) ((type)regs_get_kernel_argument(regs, number))

/*
 * Define a module parameter that checks CAP_SYS_ADMIN on every access. sysfs itself checks only the
 * file's permissions, and only when it is opened.
 */
#define lakeml_param(name, setter, getter, value, release)					\
	static int checked_set_##name(const char *text, const struct kernel_param *param)	\
	{											\
		return capable(CAP_SYS_ADMIN) ? setter(text, param) : -EPERM;			\
	}											\
	static int checked_get_##name(char *text, const struct kernel_param *param)		\
	{											\
		return capable(CAP_SYS_ADMIN) ? getter(text, param) : -EPERM;			\
	}											\
	static const struct kernel_param_ops name##_ops = {					\
		.set = checked_set_##name, .get = checked_get_##name, .free = release		\
	};											\
	module_param_cb(name, &name##_ops, value, 0600)

/* Shorthands for a parameter of a plain type, an unsigned int within a range, and a read-only one. */
#define lakeml_param_of(name, value, type)							\
	param_check_##type(name, &(value));							\
	lakeml_param(name, param_set_##type, param_get_##type, &(value), NULL)

#define lakeml_param_range(name, value, low, high)						\
	static int set_##name(const char *text, const struct kernel_param *param)		\
	{											\
		return param_set_uint_minmax(text, param, low, high);				\
	}											\
	lakeml_param(name, set_##name, param_get_uint, &(value), NULL)

#define lakeml_param_shown(name, getter)							\
	static int set_##name(const char *text, const struct kernel_param *param)		\
	{											\
		return -EPERM;									\
	}											\
	lakeml_param(name, set_##name, getter, NULL, NULL)

/* All that follows works in any context. */
enum lakeml_mode lakeml_hook_mode(const struct lakeml_hook *hook);
bool lakeml_hook_has_model(const struct lakeml_hook *hook);

/*
 * Report a call of the hooked function, for a hook with a field table. Call lakeml_call_return()
 * only if lakeml_call_enter() returned true. It returns the model's decision, or LAKEML_MISSING if
 * the model did not run or abstained. It also compares the decision with the table's label, which
 * is the kernel's own decision, and counts the result for the guard. If the label is a later outcome,
 * the decision is compared with that once it is known.
 */
bool lakeml_call_enter(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs);
s64 lakeml_call_return(struct lakeml_hook *hook, struct lakeml_call *call, struct pt_regs *regs);
/*
 * Return whether the module should now replace the kernel's decision with the model's: the two
 * differ, and the hook enforces. Call this only once the change is known to be safe, because it
 * counts the override.
 */
bool lakeml_call_override(struct lakeml_hook *hook, const struct lakeml_call *call);

/*
 * Return the decision to act on, for a hook that computes its own features. That is the model's
 * while the hook enforces, and otherwise @heuristic. This also counts the call, and whether the two
 * agree.
 */
s64 lakeml_hook_decide(struct lakeml_hook *hook, const s64 *features, s64 heuristic);

/*
 * The same for a hook that learns from rewards: the first returns the decision, and the second later reports
 * how well the latest decision with that @key turned out. Higher is better. Without these, the reward of a
 * decision is the hook's health in the moments after it.
 */
s64 lakeml_hook_choose(struct lakeml_hook *hook, u64 key, const s64 *features, s64 heuristic);
void lakeml_hook_reward(struct lakeml_hook *hook, u64 key, s64 reward);

/* The result of one inference, kept until its label is known. */
struct lakeml_verdict {
	u64 binding;		/* identifies the model that ran; 0 if the slot has none */
	s64 decision;		/* LAKEML_MISSING if the model abstains */
	enum lakeml_head head;
	u64 trial;		/* the same for a candidate model on trial; 0 if there is none */
	s64 trial_decision;
};

/*
 * The next three are the steps of lakeml_hook_decide(). This one runs the model, whatever the mode,
 * and returns false if there is no model or it abstains. While the slot explores, the decision may be
 * a random class.
 */
bool lakeml_hook_ask(struct lakeml_hook *hook, const s64 *features, struct lakeml_verdict *verdict);
/*
 * Return a verdict's prediction in thousandths of the label's unit. It is LAKEML_MISSING if the model
 * has abstained, or is a regression that has been replaced since or whose image gives no unit.
 */
s64 lakeml_hook_thousandths(struct lakeml_hook *hook, const struct lakeml_verdict *verdict);
/* Count a call; and, once its label is known, count whether the prediction was right. */
void lakeml_hook_count(struct lakeml_hook *hook);
void lakeml_hook_judge(struct lakeml_hook *hook, const struct lakeml_verdict *verdict, s64 label);
/* The same for a regression: count its error. @label is in the label's units. */
void lakeml_hook_judge_value(struct lakeml_hook *hook, const struct lakeml_verdict *verdict, s64 label);

/*
 * Report that an assumption on which the hook's safety rests has proved wrong. From then on its mode
 * is shadow at most, until its module is loaded again. @reason is a constant string, for the status.
 */
void lakeml_hook_fault(struct lakeml_hook *hook, const char *reason);

/*
 * Count, in any mode, whether a decision differed from the kernel's, and whether it was enforced.
 * If a module never calls this, the guard assumes that every result of lakeml_hook_ask() differed.
 */
void lakeml_hook_compare(struct lakeml_hook *hook, bool differs, bool overridden);

#endif

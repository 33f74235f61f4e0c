/* Makes the call of a kfunc that caller.c asks for, and records its result. */
#include "vmlinux.h"
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
#include "lakeml.bpf.h"

#define ROWS 8192

char LICENSE[] SEC("license") = "GPL";

LAKEML_SLOT(pick, (x), .outcome = LAKEML_OUTCOME_CLASS, .highest = 1, .health = "wait", .max_cost = 4096);
LAKEML_SLOT(size, (x), .outcome = LAKEML_OUTCOME_NUMBER, .lowest = 90, .highest = 110, .health = "wait");
LAKEML_SLOT(arm, (x), .outcome = LAKEML_OUTCOME_REWARD, .highest = 3, .health = "wait");

/* The loader does not declare these three, because they lie in another section. */
struct lakeml_bpf_slot late = { .name = "late", .features = "x", .highest = 1 };
struct lakeml_bpf_slot invalid = { .name = "invalid", .features = "x, x", .highest = 1 };
struct lakeml_bpf_slot changed = { .name = "pick", .features = "y", .highest = 1 };

LAKEML_HISTORY(of_task, "past", pid, (ts_ns, pid_count, pid_gap, pid_mean, total));
LAKEML_HISTORY(of_inode, "past", inode, (ts_ns, inode_count, inode_gap, inode_mean, total));
LAKEML_HISTORY(of_address, "past", space, (ts_ns, space_count, space_gap, space_mean, total));
LAKEML_HISTORY(of_number, "past", number, (ts_ns, number_count, number_gap, number_mean, total));
LAKEML_HISTORY(no_key, "past", nobody, (total));
LAKEML_HISTORY(other_key, "past", pid, (inode_count));
LAKEML_HISTORY(needs_event, "past", pid, (growth));

/* In the order of `Case` in bpf_cases.py. */
enum {
	PICK, PICK_OUTCOME, SIZE, SIZE_OUTCOME, ARM, ARM_OUTCOME, ARM_HEALTH, TOO_LONG, LATE, INVALID, CHANGED,
	EVENT, OF_TASK, OF_INODE, OF_ADDRESS, OF_NUMBER, NO_KEY, OTHER_KEY, NEEDS_EVENT, NO_OBJECT, TOO_FEW,
};

struct {
	__u64 count;
	struct row {
		__s64 which, key, result, value[5];
	} nested, row[ROWS];
} record;

static __always_inline __s64 run(long which, __u64 key, __s64 x, __s64 (*values)[5])
{
	struct task_struct *task = bpf_get_current_task_btf();
	__s64 two[2] = { x, x };

	switch (which) {
	case PICK:		return lakeml_decide(&pick, key, &x, FALLBACK);
	case SIZE:		return lakeml_decide(&size, key, &x, FALLBACK);
	case ARM:		return lakeml_decide(&arm, key, &x, 2);
	case TOO_LONG:		return lakeml_decide(&pick, key, &two, FALLBACK);
	case LATE:		return lakeml_decide(&late, key, &x, FALLBACK);
	case INVALID:		return lakeml_decide(&invalid, key, &x, FALLBACK);
	case CHANGED:		return lakeml_decide(&changed, key, &x, FALLBACK);
	case PICK_OUTCOME:	lakeml_outcome(&pick, key, x); break;
	case SIZE_OUTCOME:	lakeml_outcome(&size, key, x); break;
	case ARM_OUTCOME:	lakeml_outcome(&arm, key, x + key); break;
	case ARM_HEALTH:	lakeml_health(&arm, x); break;
	case OF_TASK:		return lakeml_history(&of_task, task, values);
	case OF_INODE:		return lakeml_history(&of_inode, task->mm->exe_file->f_inode, values);
	case OF_ADDRESS:	return lakeml_history(&of_address, task->mm, values);
	case OF_NUMBER:		return lakeml_history(&of_number, key % 3, values);
	case NO_KEY:		return lakeml_history(&no_key, key, *values);
	case OTHER_KEY:		return lakeml_history(&other_key, task, *values);
	case NEEDS_EVENT:	return lakeml_history(&needs_event, task, *values);
	case NO_OBJECT:		return lakeml_history(&of_task, task->pid, values);
	case TOO_FEW:		return lakeml_history(&of_task, task, *values);
	}
	return 0;
}

SEC("tp_btf/sys_enter") int BPF_PROG(on_call, struct pt_regs *regs, long id)
{
	struct row row = { regs->di, regs->si };
	__u64 index = record.count;

	if (id != 9999)
		return 0;
	row.result = run(row.which, row.key, regs->dx, &row.value);
	barrier_var(index);
	if (index < ROWS)
		record.row[index] = row;
	record.count = index + 1;
	return 0;
}

#ifdef NESTED
/* This fires inside lakeml, while the model runs or while an event holds the history's locks. */
SEC("kprobe/" NESTED) int nested(void *context)
{
	struct row row = { -1 };
	__s64 x = 0;

	row.result = lakeml_history(&of_number, 0, &row.value);
	row.key = lakeml_decide(&pick, 0, &x, FALLBACK);
	record.nested = row;
	return 0;
}
#endif

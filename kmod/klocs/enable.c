// SPDX-License-Identifier: GPL-2.0
/* Selects the processes and cgroups whose files and sockets get knodes. */
#include <linux/cgroup.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "klocs.h"

#define MAX_LINES 16
#define MAX_ANCESTORS 16

struct selection {
	u32 count;
	struct {
		struct pid *pid;
		struct cgroup *cgroup;
		char name[TASK_COMM_LEN];
	} entries[MAX_LINES];
	char text[];
};

static struct selection __rcu *selection;
static DEFINE_MUTEX(selection_lock);

static bool is_named(const struct selection *selected, struct task_struct *task)
{
	u32 i;

	for (i = 0; i < selected->count; i++) {
		if (selected->entries[i].pid == task_tgid(task) ||
		    (selected->entries[i].name[0] && !strncmp(selected->entries[i].name, task->group_leader->comm, TASK_COMM_LEN)))
			return true;
#ifdef CONFIG_CGROUPS
		if (task == current && selected->entries[i].cgroup && task_under_cgroup_hierarchy(task, selected->entries[i].cgroup))
			return true;
#endif
	}
	return false;
}

/* Return whether the current task, or one of its ancestors, is selected. */
bool is_enabled(void)
{
	struct task_struct *task = current;
	const struct selection *selected;
	bool found = false;
	u32 i;

	rcu_read_lock();
	selected = rcu_dereference(selection);
	for (i = 0; selected && !found && i <= MAX_ANCESTORS && task->pid && pid_alive(task); i++) {
		found = is_named(selected, task);
		task = rcu_dereference(task->real_parent);
	}
	rcu_read_unlock();
	return found;
}

static void release(struct selection *old)
{
	u32 i;

	for (i = 0; old && i < old->count; i++) {
		put_pid(old->entries[i].pid);
#ifdef CONFIG_CGROUPS
		if (old->entries[i].cgroup)
			cgroup_put(old->entries[i].cgroup);
#endif
	}
	kfree(old);
}

static int add_line(struct selection *next, const char *line)
{
	typeof(*next->entries) *entry = &next->entries[next->count];
	int number;

	if (next->count == MAX_LINES)
		return -E2BIG;
	if (line[0] == '/') {
#ifdef CONFIG_CGROUPS
		entry->cgroup = cgroup_get_from_path(line);
#endif
		if (IS_ERR_OR_NULL(entry->cgroup))
			return -ENOENT;
	} else if (!kstrtoint(line, 10, &number)) {
		entry->pid = find_get_pid(number);
	} else {
		strscpy(entry->name, line, sizeof(entry->name));
	}
	next->count++;
	return 0;
}

int lakeml_enable_kloc(const char *lines)
{
	char *copy = kstrdup(lines, GFP_KERNEL), *rest = copy, *line;
	struct selection *next = kzalloc(struct_size(next, text, strlen(lines) + 1), GFP_KERNEL);
	int err = copy && next ? 0 : -ENOMEM;

	while (!err && (line = strsep(&rest, "\n")))
		err = *line ? add_line(next, line) : 0;
	if (!err) {
		memcpy(next->text, lines, strlen(lines));
		mutex_lock(&selection_lock);
		next = rcu_replace_pointer(selection, next, lockdep_is_held(&selection_lock));
		mutex_unlock(&selection_lock);
		synchronize_rcu();
	}
	release(next);
	kfree(copy);
	return err;
}
EXPORT_SYMBOL_GPL(lakeml_enable_kloc);

/* Free the selection. This runs after the parameter has left sysfs. */
static void free_enabled(void *unused)
{
	release(rcu_replace_pointer(selection, NULL, true));
}

static int set_enabled(const char *text, const struct kernel_param *param)
{
	return strlen(text) < PAGE_SIZE ? lakeml_enable_kloc(text) : -E2BIG;
}

static int get_enabled(char *text, const struct kernel_param *param)
{
	const struct selection *selected;
	int length;

	rcu_read_lock();
	selected = rcu_dereference(selection);
	length = sysfs_emit(text, "%s", selected ? selected->text : "\n");
	rcu_read_unlock();
	return length;
}

lakeml_param(enabled, set_enabled, get_enabled, NULL, free_enabled);
MODULE_PARM_DESC(enabled, "Processes (by id or name) and cgroups (by path) whose files and sockets are tracked, one per line");

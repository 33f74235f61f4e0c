// SPDX-License-Identifier: GPL-2.0
/* Whose files and sockets get knodes. */
#include <linux/cgroup.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "klocs.h"

#define MOST_LINES 16
#define MOST_ANCESTORS 16

struct chosen {
	u32 count;
	struct {
		struct pid *pid;
		struct cgroup *cgroup;
		char name[TASK_COMM_LEN];
	} each[MOST_LINES];
	char text[];
};

static struct chosen __rcu *chosen;
static DEFINE_MUTEX(choosing);

static bool is_named(const struct chosen *now, struct task_struct *task)
{
	u32 i;

	for (i = 0; i < now->count; i++) {
		if (now->each[i].pid == task_tgid(task) ||
		    (now->each[i].name[0] && !strncmp(now->each[i].name, task->group_leader->comm, TASK_COMM_LEN)))
			return true;
#ifdef CONFIG_CGROUPS
		if (task == current && now->each[i].cgroup && task_under_cgroup_hierarchy(task, now->each[i].cgroup))
			return true;
#endif
	}
	return false;
}

/* A process's descendants are enabled with it. */
bool is_enabled(void)
{
	struct task_struct *task = current;
	const struct chosen *now;
	bool found = false;
	u32 i;

	rcu_read_lock();
	now = rcu_dereference(chosen);
	for (i = 0; now && !found && i <= MOST_ANCESTORS && task->pid && pid_alive(task); i++) {
		found = is_named(now, task);
		task = rcu_dereference(task->real_parent);
	}
	rcu_read_unlock();
	return found;
}

static void release(struct chosen *old)
{
	u32 i;

	for (i = 0; old && i < old->count; i++) {
		put_pid(old->each[i].pid);
#ifdef CONFIG_CGROUPS
		if (old->each[i].cgroup)
			cgroup_put(old->each[i].cgroup);
#endif
	}
	kfree(old);
}

static int add_line(struct chosen *next, const char *line)
{
	typeof(*next->each) *each = &next->each[next->count];
	int number;

	if (next->count == MOST_LINES)
		return -E2BIG;
	if (line[0] == '/') {
#ifdef CONFIG_CGROUPS
		each->cgroup = cgroup_get_from_path(line);
#endif
		if (IS_ERR_OR_NULL(each->cgroup))
			return -ENOENT;
	} else if (!kstrtoint(line, 10, &number)) {
		each->pid = find_get_pid(number);
	} else {
		strscpy(each->name, line, sizeof(each->name));
	}
	next->count++;
	return 0;
}

int lakeml_enable_kloc(const char *lines)
{
	char *copy = kstrdup(lines, GFP_KERNEL), *rest = copy, *line;
	struct chosen *next = kzalloc(struct_size(next, text, strlen(lines) + 1), GFP_KERNEL);
	int err = copy && next ? 0 : -ENOMEM;

	while (!err && (line = strsep(&rest, "\n")))
		err = *line ? add_line(next, line) : 0;
	if (!err) {
		memcpy(next->text, lines, strlen(lines));
		mutex_lock(&choosing);
		next = rcu_replace_pointer(chosen, next, lockdep_is_held(&choosing));
		mutex_unlock(&choosing);
		synchronize_rcu();
	}
	release(next);
	kfree(copy);
	return err;
}
EXPORT_SYMBOL_GPL(lakeml_enable_kloc);

/* Once the module has gone from sysfs. */
static void free_enabled(void *unused)
{
	release(rcu_replace_pointer(chosen, NULL, true));
}

static int set_enabled(const char *text, const struct kernel_param *param)
{
	return strlen(text) < PAGE_SIZE ? lakeml_enable_kloc(text) : -E2BIG;
}

static int get_enabled(char *text, const struct kernel_param *param)
{
	const struct chosen *now;
	int length;

	rcu_read_lock();
	now = rcu_dereference(chosen);
	length = sysfs_emit(text, "%s", now ? now->text : "\n");
	rcu_read_unlock();
	return length;
}

lakeml_param(enabled, set_enabled, get_enabled, NULL, free_enabled);
MODULE_PARM_DESC(enabled, "Processes and cgroups, one a line");

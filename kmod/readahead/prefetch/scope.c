// SPDX-License-Identifier: GPL-2.0
/*
 * Selects the reads that the hook sees. A read must match every one of the three parameters that is
 * set. A change empties the tables, so that no file is prefetched because of an earlier scope.
 */
#include <linux/blkdev.h>
#include <linux/cgroup.h>
#include <linux/module.h>
#include <linux/sched/signal.h>

#include "hook.h"

#define ANY_DEVICE	((dev_t)~0U)
#define MAX_ANCESTORS	32
#define UNSET		"none"

static dev_t device;
/* The id stands for the cgroup, because a reference would keep it from being freed. */
static struct {
	u64 id;
	int level;
	char path[1024];
} cgroup;
static struct pid *process;

static bool is_on_device(const struct super_block *sb)
{
	return device == ANY_DEVICE || sb->s_dev == device || (sb->s_bdev && disk_devt(sb->s_bdev->bd_disk) == device);
}

static bool is_in_cgroup(void)
{
	struct cgroup *ancestor = cgroup_ancestor(task_dfl_cgroup(current), cgroup.level);

	return ancestor && cgroup_id(ancestor) == cgroup.id;
}

static bool descends_from_process(void)
{
	struct task_struct *task = current;
	u32 i;

	for (i = 0; i <= MAX_ANCESTORS && task->pid && pid_alive(task); i++) {
		if (task_tgid(task) == process)
			return true;
		task = rcu_dereference(task->real_parent);
	}
	return false;
}

bool scope_covers(const struct inode *inode)
{
	return (device || cgroup.id || process) && (!device || is_on_device(inode->i_sb)) &&
	       (!cgroup.id || is_in_cgroup()) && (!process || descends_from_process());
}

static int set_device(const char *text, const struct kernel_param *param)
{
	unsigned int major, minor;
	dev_t chosen;
	int length;

	if (sysfs_streq(text, UNSET))
		chosen = 0;
	else if (sysfs_streq(text, "all"))
		chosen = ANY_DEVICE;
	else if (sscanf(text, "%u:%u%n", &major, &minor, &length) == 2 && !*skip_spaces(text + length) &&
		 major && major < BLKDEV_MAJOR_MAX && minor <= MINORMASK)
		chosen = MKDEV(major, minor);
	else
		return -EINVAL;
	if (chosen != device) {
		tables_pause();
		device = chosen;
		tables_resume();
	}
	return 0;
}

static int get_device_text(char *text, const struct kernel_param *param)
{
	if (device && device != ANY_DEVICE)
		return print_dev_t(text, device);
	return sysfs_emit(text, "%s\n", device ? "all" : UNSET);
}

static int set_cgroup(const char *text, const struct kernel_param *param)
{
	char *path = kmemdup_nul(text, strcspn(text, "\n"), GFP_KERNEL);
	struct cgroup *chosen = NULL;

	if (!path)
		return -ENOMEM;
	if (strcmp(path, UNSET))
		chosen = path[0] == '/' && strlen(path) < sizeof(cgroup.path) ? cgroup_get_from_path(path) :
										  ERR_PTR(-EINVAL);
	if (!IS_ERR(chosen) && (chosen ? cgroup_id(chosen) : 0) != cgroup.id) {
		tables_pause();
		cgroup.id = chosen ? cgroup_id(chosen) : 0;
		cgroup.level = chosen ? chosen->level : 0;
		strscpy(cgroup.path, path, sizeof(cgroup.path));
		tables_resume();
	}
	if (!IS_ERR_OR_NULL(chosen))
		cgroup_put(chosen);
	kfree(path);
	return PTR_ERR_OR_ZERO(chosen);
}

static int get_cgroup(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "%s\n", cgroup.id ? cgroup.path : UNSET);
}

static int set_process(const char *text, const struct kernel_param *param)
{
	struct task_struct *task;
	struct pid *chosen;
	int number;

	if (kstrtoint(text, 10, &number))
		return -EINVAL;
	rcu_read_lock();
	task = pid_task(find_vpid(number), PIDTYPE_PID);
	chosen = task ? get_task_pid(task, PIDTYPE_TGID) : NULL;
	rcu_read_unlock();
	if (number && !chosen)
		return -ESRCH;
	if (chosen != process) {
		tables_pause();
		swap(process, chosen);
		tables_resume();
	}
	put_pid(chosen);
	return 0;
}

static int get_process(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "%d\n", pid_vnr(process));
}

static void free_process(void *unused)
{
	put_pid(process);
}

lakeml_param(device, set_device, get_device_text, NULL, NULL);
MODULE_PARM_DESC(device, "MAJOR:MINOR of the disk or partition in scope, or all, or none");
lakeml_param(cgroup, set_cgroup, get_cgroup, NULL, NULL);
MODULE_PARM_DESC(cgroup, "Path of the cgroup that is in scope with all below it, or none");
lakeml_param(pid, set_process, get_process, NULL, free_process);
MODULE_PARM_DESC(pid, "Process that is in scope with its descendants, or 0");

// SPDX-License-Identifier: GPL-2.0
/* The hook of KLOCs (Kannan et al.): kernel objects are tiered by the file or socket that they belong to. */
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>

#include "../include/lakeml_health.h"
#include "klocs.h"

#define LISTING "lakeml_knodes"

struct settings settings = {
	.fast_pages = UINT_MAX, .pages_per_second = 25600, .tick_ms = 100, .cold_ticks = 10, .memory_kib = 16384,
	.slow_node = 1, .move_cost = 133, .margin = 50, .average_ticks = 160,
};

void lakeml_kloc_memsize(unsigned int pages)
{
	WRITE_ONCE(settings.fast_pages, pages);
}
EXPORT_SYMBOL_GPL(lakeml_kloc_memsize);

static int attach(struct lakeml_hook *unused)
{
	int err = kmap_start(), cpu;

	if (err)
		return err;
	calls_reset();
	for_each_possible_cpu(cpu)
		memset(per_cpu_ptr(totals, cpu), 0, sizeof(totals));
	err = events_attach();
	if (err)
		goto err_kmap;
	err = placing_attach();
	if (err)
		goto err_events;
	ticks_start();
	return 0;

err_events:
	events_detach();
err_kmap:
	kmap_stop();
	return err;
}

static void detach(struct lakeml_hook *unused)
{
	ticks_stop();
	placing_detach();
	events_detach();
	kmap_stop();
}

/* Wait for the migrations in progress. Pages that have moved stay where they are. */
static void stand_down(struct lakeml_hook *unused)
{
	ticks_wait();
}

struct lakeml_hook klocs_hook = {
	.name = "klocs",
	.function = "migrate_device_range",
	/* The model may run on every knode in every tick. */
	.max_cost = 1 << 14,
	.features = lakeml_knode_names,
	.feature_count = LAKEML_KNODE_FEATURES,
	.can_enforce = true,
	.compares_in_bulk = true,
	LAKEML_PLACEMENT_HEALTH(ticks_health),
	.attach = attach,
	.detach = detach,
	.stand_down = stand_down,
};

static int list_knodes(struct seq_file *file, void *unused)
{
	u32 room = atomic_long_read(&knode_count) + 64;
	struct lakeml_knode_info *infos, *info;
	int count;

	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	infos = kvmalloc_array(room, sizeof(*infos), GFP_KERNEL | __GFP_NOWARN);
	count = infos ? lakeml_get_lru_knodes(infos, room) : -ENOMEM;
	seq_puts(file, "device inode type active inuse age bounces cpu pages fast objects slab_bytes name\n");
	for (info = infos; count > 0 && info < infos + count; info++) {
		seq_printf(file, "%u:%u %lu %s %d %u %u %u %d %u %u %u %u ", MAJOR(info->device), MINOR(info->device),
			   info->inode, info->is_socket ? "socket" : "file", info->is_active, info->inuse, info->age,
			   info->bounces, info->cpu, info->pages, info->fast_pages, info->objects, info->slab_bytes);
		seq_escape_str(file, info->name, ESCAPE_OCTAL | ESCAPE_NP | ESCAPE_APPEND, " \\");
		seq_putc(file, '\n');
	}
	kvfree(infos);
	return min(count, 0);
}

static int get_state(char *text, const struct kernel_param *param)
{
	int length = sysfs_emit(text, "%ld %ld %ld", atomic_long_read(&knode_count), atomic_long_read(&fast_pages),
				atomic_long_read(&metadata_bytes));
	int total, cpu;

	for (total = 0; total < TOTALS; total++) {
		u64 sum = 0;

		for_each_possible_cpu(cpu)
			sum += per_cpu(totals[total], cpu);
		length += sysfs_emit_at(text, length, " %llu", sum);
	}
	return length + sysfs_emit_at(text, length, "\n");
}

lakeml_param_of(fast_node, settings.fast_node, int);
MODULE_PARM_DESC(fast_node, "Fast NUMA node, or -1 for the node of each knode's last user");
lakeml_param_of(slow_node, settings.slow_node, int);
MODULE_PARM_DESC(slow_node, "Slow NUMA node, or -1 for none");
lakeml_param_of(fast_pages, settings.fast_pages, uint);
MODULE_PARM_DESC(fast_pages, "Most page-cache pages that all knodes together may keep on the fast node");
lakeml_param_of(pages_per_second, settings.pages_per_second, uint);
MODULE_PARM_DESC(pages_per_second, "Most page migrations per second, in both directions together");
lakeml_param_range(tick_ms, settings.tick_ms, 10, 60000);
MODULE_PARM_DESC(tick_ms, "Time between placement decisions, in ms");
lakeml_param_range(cold_ticks, settings.cold_ticks, 1, 1000);
MODULE_PARM_DESC(cold_ticks, "Ticks without a use after which a knode counts as cold");
lakeml_param_range(memory_kib, settings.memory_kib, 64, 1 << 22);
MODULE_PARM_DESC(memory_kib, "Memory limit for knodes and their metadata, in KiB");
lakeml_param_range(policy, settings.policy, KLOCS, PAPER);
MODULE_PARM_DESC(policy, "0: KLOCs, 1: KLOCs without migration, 2: naive, 3: KLOCs by the paper's rule");
lakeml_param_range(move_cost, settings.move_cost, 0, LAKEML_MOST_REUSE);
MODULE_PARM_DESC(move_cost, "Uses of 100 pages on the fast node that save as much time as their migration takes");
lakeml_param_range(margin, settings.margin, 0, 10000);
MODULE_PARM_DESC(margin, "Percentage by which the expected gain of a migration must exceed its cost");
lakeml_param_range(average_ticks, settings.average_ticks, 1, 1000);
MODULE_PARM_DESC(average_ticks, "Time constant of the moving average of a knode's reuse, in ticks");
lakeml_param_shown(state, get_state);
MODULE_PARM_DESC(state, "Read-only: knodes, fast pages, metadata bytes, and then the counters of enum total in klocs.h");

static int __init klocs_init(void)
{
	int err;

	if (IS_ENABLED(CONFIG_PREEMPT_RT)) {
		pr_notice(KBUILD_MODNAME ": it does not support PREEMPT_RT, where the page allocator may sleep and so cannot be called in a kprobe\n");
		return -EOPNOTSUPP;
	}
	if (!proc_create_single(LISTING, 0400, NULL, list_knodes))
		return -ENOMEM;
	err = lakeml_hook_register(&klocs_hook);
	if (err)
		remove_proc_entry(LISTING, NULL);
	return err;
}

static void __exit klocs_exit(void)
{
	lakeml_hook_unregister(&klocs_hook);
	remove_proc_entry(LISTING, NULL);
}

module_init(klocs_init);
module_exit(klocs_exit);
MODULE_DESCRIPTION("lakeml's hook on the placement of kernel objects in tiered memory");
MODULE_LICENSE("GPL");

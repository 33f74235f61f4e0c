// SPDX-License-Identifier: GPL-2.0
/* The device-mapper target "lakeml": its table, status and messages. docs/reference/mirror.md has them. */
#include <linux/blkdev.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "../include/compat.h"
#include "mirror.h"

/* NAME CHUNK_SECTORS SLOW_US WINDOW SLOWDOWN, and then the devices. */
#define LEADING_ARGS 5

static const char *const heuristics[] = {
	[LAKEML_HOME] = "home",
	[LAKEML_RANDOM] = "random",
	[LAKEML_LEAST_PENDING] = "least-pending",
	[LAKEML_LEAST_READING] = "least-reading",
	[LAKEML_LEAST_STALLED] = "least-stalled",
	[LAKEML_LOWEST_LATENCY] = "lowest-latency",
};

static LIST_HEAD(mirrors);
static DEFINE_MUTEX(mirrors_lock);

static void mirror_dtr(struct dm_target *ti)
{
	struct mirror *mirror = ti->private;
	u32 i;

	mutex_lock(&mirrors_lock);
	list_del(&mirror->link);
	mutex_unlock(&mirrors_lock);
	hedging_exit(mirror);
	if (mirror->deferred)
		destroy_workqueue(mirror->deferred);
	mirror_writes_exit(mirror);
	for (i = 0; i < mirror->count; i++) {
		replica_exit(&mirror->replica[i]);
		if (mirror->replica[i].dev)
			dm_put_device(ti, mirror->replica[i].dev);
	}
	kvfree(mirror);
}

/*
 * The kernel lets all device-mapper devices claim a disk together, and another one's writes would
 * reach only this replica. A claim counts once on a partition, and twice on a whole disk.
 */
static bool has_other_holder(struct block_device *bdev)
{
	return READ_ONCE(bdev->bd_holders) > (bdev_is_partition(bdev) ? 1 : 2);
}

/* Count the replicas that are this device, in all of the mirrors of one table. */
static u32 count_uses(struct dm_table *table, struct dm_dev *dev)
{
	struct mirror *mirror;
	u32 uses = 0, i;

	mutex_lock(&mirrors_lock);
	list_for_each_entry(mirror, &mirrors, link)
		for (i = 0; mirror->table == table && i < mirror->count; i++)
			uses += mirror->replica[i].dev == dev;
	mutex_unlock(&mirrors_lock);
	return uses;
}

/* Whether a running table, which the new one is to replace, knows that this disk is behind. */
static bool is_behind(struct block_device *bdev)
{
	struct mirror *mirror;
	bool found = false;
	u32 i;

	mutex_lock(&mirrors_lock);
	list_for_each_entry(mirror, &mirrors, link) {
		u32 in_sync = atomic_read(&mirror->in_sync);

		for (i = 0; in_sync && i < mirror->count; i++)
			found |= mirror->replica[i].dev->bdev == bdev && !(in_sync & BIT(i));
	}
	mutex_unlock(&mirrors_lock);
	return found;
}

static int open_replica(struct dm_target *ti, struct mirror *mirror, u32 index, const char *path)
{
	struct replica *replica = &mirror->replica[index];
	bool is_overwritten = mirror->start == START_COPY && index != mirror->source;
	int err;

	ti->error = "A replica is missing, or in use";
	err = dm_get_device(ti, path, dm_table_get_mode(ti->table), &replica->dev);
	if (err)
		return err;
	if (has_other_holder(replica->dev->bdev))
		return -EBUSY;
	ti->error = "A replica is named twice";
	if (count_uses(ti->table, replica->dev) > 1)
		return -EINVAL;
	ti->error = "A replica is read-only, and the table is not";
	if (lakeml_table_is_writable(ti) && bdev_read_only(replica->dev->bdev))
		return -EROFS;
	ti->error = "A replica is behind: add sync_from, with one that is in sync";
	return !is_overwritten && is_behind(replica->dev->bdev) ? -EUCLEAN : 0;
}

static int set_up(struct dm_target *ti, struct mirror *mirror, char **argv)
{
	u32 i;
	int err;

	ti->error = "NAME takes up to 29 bytes, and the next four are numbers";
	if (strscpy(mirror->name, argv[0], sizeof(mirror->name) - 2) <= 0 ||
	    kstrtou64(argv[1], 10, &mirror->chunk_sectors) || !mirror->chunk_sectors ||
	    kstrtou32(argv[2], 10, &mirror->slow_us) || kstrtou32(argv[3], 10, &mirror->window) ||
	    kstrtou32(argv[4], 10, &mirror->slowdown) || !mirror->slowdown)
		return -EINVAL;
	for (i = 0; i < mirror->count; i++) {
		err = open_replica(ti, mirror, i, argv[LEADING_ARGS + i]);
		if (err)
			return err;
		err = replica_init(mirror, i);
		ti->error = err == -EEXIST ? "A mirror has that name" : "There is no room for WINDOW vectors";
		if (err)
			return err;
	}
	ti->error = "There is no memory";
	mirror->deferred = alloc_workqueue("lakeml-mirror", WQ_MEM_RECLAIM | WQ_UNBOUND, 0);
	if (!mirror->deferred)
		return -ENOMEM;
	err = mirror_writes_init(mirror) ?: hedging_init(mirror);
	if (err == -EEXIST)
		ti->error = "Another hook has the slot NAME.h";
	return err;
}

/* Take "assume_clean" or "sync_from DEVICE" off the end of the arguments. */
static enum start take_start(unsigned int *argc, char **argv)
{
	if (*argc > LEADING_ARGS && !strcmp(argv[*argc - 1], "assume_clean")) {
		*argc -= 1;
		return START_ASSUME_CLEAN;
	}
	if (*argc > LEADING_ARGS + 1 && !strcmp(argv[*argc - 2], "sync_from")) {
		*argc -= 2;
		return START_COPY;
	}
	return START_COMPARE;
}

static int mirror_ctr(struct dm_target *ti, unsigned int argc, char **argv)
{
	enum start start = take_start(&argc, argv);
	struct mirror *mirror;
	int source = 0, err;

	ti->error = "It takes NAME CHUNK_SECTORS SLOW_US WINDOW SLOWDOWN and 2 to 8 devices";
	if (argc < LEADING_ARGS + 2 || argc > LEADING_ARGS + LAKEML_MAX_REPLICAS)
		return -EINVAL;
	if (start == START_COPY) {
		ti->error = "sync_from takes one of the devices, written in the same way";
		source = match_string((const char *const *)argv + LEADING_ARGS, argc - LEADING_ARGS, argv[argc + 1]);
		if (source < 0)
			return source;
		ti->error = "sync_from would write, and the table is read-only";
		if (!lakeml_table_is_writable(ti))
			return -EROFS;
	}
	ti->error = "There is no memory";
	mirror = kvzalloc(struct_size(mirror, replica, argc - LEADING_ARGS), GFP_KERNEL);
	if (!mirror)
		return -ENOMEM;
	mirror->count = argc - LEADING_ARGS;
	mirror->table = ti->table;
	mirror->start = start;
	mirror->source = source;
	mutex_lock(&mirrors_lock);
	list_add(&mirror->link, &mirrors);
	mutex_unlock(&mirrors_lock);
	ti->private = mirror;
	ti->per_io_data_size = sizeof(struct job);
	/*
	 * No discards: what a drive reads back from a discarded block may differ from the next's.
	 * No write-zeroes either, so the kernel zeroes blocks with ordinary writes.
	 */
	ti->num_flush_bios = 1;
	err = set_up(ti, mirror, argv);
	if (err)
		mirror_dtr(ti);
	return err;
}

static const char *replica_state(const struct mirror *mirror, u32 in_sync, u32 index)
{
	enum replica_fault fault = READ_ONCE(mirror->replica[index].fault);

	if (in_sync)
		return in_sync & BIT(index) ? "ok" : "behind";
	if (fault)
		return replica_fault_name(fault);
	if (mirror->start == START_COPY)
		return index == mirror->source ? "ok" : "behind";
	return "unchecked";
}

static void mirror_status(struct dm_target *ti, status_type_t type, unsigned int flags, char *result,
			  unsigned int maxlen)
{
	struct mirror *mirror = ti->private;
	u32 in_sync = atomic_read(&mirror->in_sync);
	unsigned int sz = 0, i;

	*result = 0;
	if (type == STATUSTYPE_TABLE) {
		/* Without sync_from or assume_clean, so that a saved table is safe to load again. */
		DMEMIT("%s %llu %u %u %u", mirror->name, mirror->chunk_sectors, mirror->slow_us, mirror->window,
		       mirror->slowdown);
		for (i = 0; i < mirror->count; i++)
			DMEMIT(" %s", mirror->replica[i].dev->name);
	} else if (type == STATUSTYPE_INFO) {
		DMEMIT("%s %lld", heuristics[mirror->heuristic], atomic64_read(&mirror->moved));
		for (i = 0; i < mirror->count; i++)
			DMEMIT(" %s:%lld:%lld", replica_state(mirror, in_sync, i),
			       atomic64_read(&mirror->replica[i].reads),
			       atomic64_read(&mirror->replica[i].errors));
		if (!in_sync)
			DMEMIT(" starting:%llu", READ_ONCE(mirror->scanned));
	}
}

/* The arguments are "off", or AFTER_US and perhaps US_PER_MIB. */
static int set_hedge_rule(struct hedging *hedging, unsigned int argc, char **argv)
{
	struct lakeml_hedge_rule rule = { .is_on = argc != 1 || strcmp(argv[0], "off") };

	if (!argc || argc > 2 || (rule.is_on && kstrtos32(argv[0], 10, &rule.after_us)) ||
	    (argc == 2 && kstrtos32(argv[1], 10, &rule.us_per_mib)))
		return -EINVAL;
	WRITE_ONCE(hedging->rule.after_us, rule.after_us);
	WRITE_ONCE(hedging->rule.us_per_mib, rule.us_per_mib);
	WRITE_ONCE(hedging->rule.is_on, rule.is_on);
	return 0;
}

static int set_hedge_memory(struct hedging *hedging, const char *text)
{
	u32 mib;

	if (kstrtou32(text, 10, &mib) || mib > totalram_pages() / 2 / (SZ_1M / PAGE_SIZE))
		return -EINVAL;
	WRITE_ONCE(hedging->max_pages, mib * (SZ_1M / PAGE_SIZE));
	return 0;
}

static int set_hedge_percent(struct hedging *hedging, const char *text)
{
	u32 percent;

	if (kstrtou32(text, 10, &percent) || !percent || percent > 100)
		return -EINVAL;
	WRITE_ONCE(hedging->percent, percent);
	return 0;
}

/* Returns 1, which tells device-mapper that there is a result to print. */
static int show_hedges(struct hedging *hedging, char *result, unsigned int maxlen)
{
	unsigned int sz = 0;

	DMEMIT("reads=%lld extra_reads=%lld won=%lld skipped=%lld limited=%lld private_kib=%lu",
	       atomic64_read(&hedging->reads), atomic64_read(&hedging->sent), atomic64_read(&hedging->won),
	       atomic64_read(&hedging->skipped), atomic64_read(&hedging->limited),
	       atomic_long_read(&hedging->pages) * (PAGE_SIZE / SZ_1K));
	return 1;
}

static int mirror_message(struct dm_target *ti, unsigned int argc, char **argv, char *result,
			  unsigned int maxlen)
{
	struct mirror *mirror = ti->private;
	int heuristic;

	if (argc && !strcmp(argv[0], "hedge"))
		return set_hedge_rule(&mirror->hedging, argc - 1, argv + 1);
	if (argc == 2 && !strcmp(argv[0], "hedge_mib"))
		return set_hedge_memory(&mirror->hedging, argv[1]);
	if (argc == 2 && !strcmp(argv[0], "hedge_percent"))
		return set_hedge_percent(&mirror->hedging, argv[1]);
	if (argc == 1 && !strcmp(argv[0], "hedges"))
		return show_hedges(&mirror->hedging, result, maxlen);
	if (argc == 2 && !strcmp(argv[0], "slow_us"))
		return kstrtou32(argv[1], 10, &mirror->slow_us);
	if (argc != 2 || strcmp(argv[0], "heuristic"))
		return -EINVAL;
	heuristic = match_string(heuristics, ARRAY_SIZE(heuristics), argv[1]);
	if (heuristic < 0)
		return heuristic;
	WRITE_ONCE(mirror->heuristic, heuristic);
	return 0;
}

static void mirror_postsuspend(struct dm_target *ti)
{
	hedging_drain(ti->private);
}

static int mirror_iterate(struct dm_target *ti, iterate_devices_callout_fn visit, void *data)
{
	struct mirror *mirror = ti->private;
	int result = 0;
	u32 i;

	for (i = 0; i < mirror->count && !result; i++)
		result = visit(ti, mirror->replica[i].dev, 0, ti->len, data);
	return result;
}

static struct target_type mirror_type = {
	.name = "lakeml",
	.version = { 1, 2, 0 },
	.module = THIS_MODULE,
	.ctr = mirror_ctr,
	.dtr = mirror_dtr,
	.preresume = mirror_preresume,
	.postsuspend = mirror_postsuspend,
	.map = lakeml_mirror_map,
	.status = mirror_status,
	.message = mirror_message,
	.iterate_devices = mirror_iterate,
};

static int __init mirror_init(void)
{
	return dm_register_target(&mirror_type);
}

static void __exit mirror_exit(void)
{
	dm_unregister_target(&mirror_type);
}

module_init(mirror_init);
module_exit(mirror_exit);
MODULE_DESCRIPTION("A mirror that moves and hedges the reads which a model predicts slow");
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: GPL-2.0
/* The device-mapper target "lakeml": its table, status and messages. docs/mirror.md has them. */
#include <linux/module.h>
#include <linux/slab.h>

#include "mirror.h"

/* NAME CHUNK_SECTORS SLOW_US WINDOW SLOWDOWN, and then the devices. */
#define LEADING_ARGS 5

static const char *const heuristics[] = { "home", "random", "least-pending" };

static void mirror_dtr(struct dm_target *ti)
{
	struct mirror *mirror = ti->private;
	u32 i;

	if (mirror->retries)
		destroy_workqueue(mirror->retries);
	for (i = 0; i < mirror->count; i++) {
		replica_exit(&mirror->replica[i]);
		if (mirror->replica[i].dev)
			dm_put_device(ti, mirror->replica[i].dev);
	}
	kvfree(mirror);
}

static int set_up(struct dm_target *ti, struct mirror *mirror, char **argv)
{
	u32 i, j;
	int err;

	ti->error = "NAME takes up to 29 bytes, and the next four are numbers";
	if (strscpy(mirror->name, argv[0], sizeof(mirror->name) - 2) <= 0 ||
	    kstrtou64(argv[1], 10, &mirror->chunk_sectors) || !mirror->chunk_sectors ||
	    kstrtou32(argv[2], 10, &mirror->slow_us) || kstrtou32(argv[3], 10, &mirror->window) ||
	    kstrtou32(argv[4], 10, &mirror->slowdown) || !mirror->slowdown)
		return -EINVAL;
	for (i = 0; i < mirror->count; i++) {
		struct replica *replica = &mirror->replica[i];

		ti->error = "A replica is missing, or in use";
		err = dm_get_device(ti, argv[LEADING_ARGS + i], dm_table_get_mode(ti->table), &replica->dev);
		if (err)
			return err;
		ti->error = "A replica is named twice";
		for (j = 0; j < i; j++)
			if (mirror->replica[j].dev == replica->dev)
				return -EINVAL;
		err = replica_init(mirror, i);
		ti->error = err == -EEXIST ? "A mirror has that name" : "There is no room for WINDOW vectors";
		if (err)
			return err;
	}
	ti->error = "There is no memory";
	mirror->retries = alloc_workqueue("lakeml-retry", WQ_MEM_RECLAIM | WQ_UNBOUND, 0);
	return mirror->retries ? 0 : -ENOMEM;
}

static int mirror_ctr(struct dm_target *ti, unsigned int argc, char **argv)
{
	struct mirror *mirror;
	int err;

	if (argc < LEADING_ARGS + 2 || argc > LEADING_ARGS + LAKEML_MAX_REPLICAS) {
		ti->error = "It takes NAME CHUNK_SECTORS SLOW_US WINDOW SLOWDOWN and 2 to 8 devices";
		return -EINVAL;
	}
	mirror = kvzalloc(struct_size(mirror, replica, argc - LEADING_ARGS), GFP_KERNEL);
	if (!mirror)
		return -ENOMEM;
	mirror->count = argc - LEADING_ARGS;
	atomic_set(&mirror->readable, BIT(mirror->count) - 1);
	ti->private = mirror;
	ti->per_io_data_size = sizeof(struct job);
	/* No discards: what a drive reads back from a discarded block may differ from the next's. */
	ti->num_flush_bios = 1;
	err = set_up(ti, mirror, argv);
	if (err)
		mirror_dtr(ti);
	return err;
}

static void mirror_status(struct dm_target *ti, status_type_t type, unsigned int flags, char *result,
			  unsigned int maxlen)
{
	struct mirror *mirror = ti->private;
	unsigned int sz = 0, i;

	*result = 0;
	if (type == STATUSTYPE_TABLE) {
		DMEMIT("%s %llu %u %u %u", mirror->name, mirror->chunk_sectors, mirror->slow_us, mirror->window,
		       mirror->slowdown);
		for (i = 0; i < mirror->count; i++)
			DMEMIT(" %s", mirror->replica[i].dev->name);
	} else if (type == STATUSTYPE_INFO) {
		DMEMIT("%s %lld", heuristics[mirror->heuristic], atomic64_read(&mirror->moved));
		for (i = 0; i < mirror->count; i++)
			DMEMIT(" %s:%lld:%lld", atomic_read(&mirror->readable) & BIT(i) ? "ok" : "behind",
			       atomic64_read(&mirror->replica[i].reads),
			       atomic64_read(&mirror->replica[i].errors));
	}
}

static int mirror_message(struct dm_target *ti, unsigned int argc, char **argv, char *result,
			  unsigned int maxlen)
{
	struct mirror *mirror = ti->private;
	int heuristic;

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
	.version = { 1, 0, 0 },
	.module = THIS_MODULE,
	.ctr = mirror_ctr,
	.dtr = mirror_dtr,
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
MODULE_DESCRIPTION("A mirror that moves the reads which a model predicts slow");
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A module that calls lakeml's worker. Each file in /sys/kernel/debug/worker_example shows one way. */
#include <linux/debugfs.h>
#include <linux/module.h>

#include "example.h"

DEFINE_SHOW_ATTRIBUTE(predict);
DEFINE_SHOW_ATTRIBUTE(batches);
DEFINE_SHOW_ATTRIBUTE(cuda);
DEFINE_DEBUGFS_ATTRIBUTE(event_fops, NULL, event_set, "%llu\n");

static struct dentry *folder;

static int __init example_init(void)
{
	int err = batches_init();

	if (err)
		return err;
	folder = debugfs_create_dir("worker_example", NULL);
	debugfs_create_file("predict", 0400, folder, NULL, &predict_fops);
	debugfs_create_file("batches", 0400, folder, NULL, &batches_fops);
	debugfs_create_file("cuda", 0400, folder, NULL, &cuda_fops);
	debugfs_create_file_unsafe("event", 0200, folder, NULL, &event_fops);
	return 0;
}

static void __exit example_exit(void)
{
	debugfs_remove(folder);
	batches_exit();
}

module_init(example_init);
module_exit(example_exit);
MODULE_DESCRIPTION("An example of calls to lakeml's worker");
MODULE_LICENSE("Dual MIT/GPL");

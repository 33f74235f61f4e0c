// SPDX-License-Identifier: GPL-2.0
/* The module's parameters. A write that is refused changes nothing. */
#include <linux/module.h>

#include "readahead.h"

#define MAX_KIB 16384

unsigned int window_ms = 1000;
dev_t only_device;
atomic64_t table_overflows;
/* KML's, for readrandom, readrandomwriterandom, readseq and readreverse. */
static int class_kib[LAKEML_CLASSES] = { 8, 8, 320, 480 };

u32 pages_of_class(s64 class)
{
	return (u64)class < LAKEML_CLASSES ? DIV_ROUND_UP(READ_ONCE(class_kib[class]) << 10, PAGE_SIZE) : 0;
}

static int set_classes(const char *text, const struct kernel_param *param)
{
	int parsed[1 + LAKEML_CLASSES] = {}, i;

	if (strchr(text, '-') || *skip_spaces(get_options(text, ARRAY_SIZE(parsed), parsed)) || !parsed[0])
		return -EINVAL;
	for (i = 1; i <= parsed[0]; i++)
		if (parsed[i] < 1 || parsed[i] > MAX_KIB)
			return -EINVAL;
	for (i = 0; i < LAKEML_CLASSES; i++)
		WRITE_ONCE(class_kib[i], parsed[1 + i]);
	return 0;
}

static int get_classes(char *text, const struct kernel_param *param)
{
	int length = 0, i;

	for (i = 0; i < LAKEML_CLASSES && class_kib[i]; i++)
		length += sysfs_emit_at(text, length, "%d,", class_kib[i]);
	text[length - 1] = '\n';
	return length;
}

static int set_only(const char *text, const struct kernel_param *param)
{
	unsigned int major = 0, minor = 0;

	if (!sysfs_streq(text, "all") &&
	    (sscanf(text, "%u:%u", &major, &minor) != 2 || major >> (32 - MINORBITS) || minor > MINORMASK))
		return -EINVAL;
	WRITE_ONCE(only_device, MKDEV(major, minor));
	return 0;
}

static int get_only(char *text, const struct kernel_param *param)
{
	return only_device ? print_dev_t(text, only_device) : sysfs_emit(text, "all\n");
}

static int get_held(char *text, const struct kernel_param *param)
{
	return sysfs_emit(text, "%d %d %d %lld\n", atomic_read(&by_device.held), atomic_read(&by_file.held),
			  atomic_read(&opens_held), atomic64_read(&table_overflows));
}

lakeml_param_range(window_ms, window_ms, 10, 60000);
MODULE_PARM_DESC(window_ms, "Length of a feature window, in ms (10 to 60000)");
lakeml_param(class_kib, set_classes, get_classes, NULL, NULL);
MODULE_PARM_DESC(class_kib, "Readahead for each predicted class, in KiB, comma-separated");
lakeml_param(device, set_only, get_only, NULL, NULL);
MODULE_PARM_DESC(device, "MAJOR:MINOR of the one file system to watch, or all for every one on a block device");
lakeml_param_shown(held, get_held);
MODULE_PARM_DESC(held, "Read-only: tracked devices, tracked files, overridden open files, and table overflows");

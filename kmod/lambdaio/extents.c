// SPDX-License-Identifier: GPL-2.0
/* Maps a file's bytes to its disk, for files whose data is stored unmodified. */
#include <linux/fiemap.h>
#include <linux/fileattr.h>
#include <linux/magic.h>
#include <linux/mm.h>
#include <linux/mman.h>
#include <linux/slab.h>

#include "../include/compat.h"
#include "lambda.h"

#define BATCH		(PAGE_SIZE / sizeof(struct fiemap_extent))
#define HARMLESS	(FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_MERGED)

/* On ext4, a file that allows direct I/O is not journalled, inline or verified. */
bool lambda_is_stored_raw(struct file *file)
{
	struct inode *inode = file_inode(file);
	unsigned long magic = inode->i_sb->s_magic;
	lakeml_fileattr attributes = {};
	struct kstat stat;

	return (magic == EXT4_SUPER_MAGIC || magic == XFS_SUPER_MAGIC) && inode->i_op->fiemap &&
	       !IS_DAX(inode) && !IS_ENCRYPTED(inode) && !IS_SWAPFILE(inode) &&
	       !vfs_getattr(&file->f_path, &stat, STATX_DIOALIGN, AT_STATX_SYNC_AS_STAT) && stat.dio_offset_align &&
	       !vfs_fileattr_get(file->f_path.dentry, &attributes) && !(attributes.fsx_xflags & FS_XFLAG_REALTIME);
}

struct mapping {
	u64 offset, end, next;
	bool write;
	struct lambda_extent *extents;
	u32 count, room;
};

/* A read skips holes and unwritten extents. A write needs blocks that are written and not shared. */
static int add(struct mapping *map, const struct fiemap_extent *found)
{
	u64 from = max_t(u64, found->fe_logical, map->next);
	u64 to = min_t(u64, found->fe_logical + found->fe_length, map->end);
	u32 special = found->fe_flags & ~HARMLESS;

	if (from >= to || map->count == map->room || (map->write && (special || from != map->next)))
		return -EOPNOTSUPP;
	map->next = to;
	if (special & ~(FIEMAP_EXTENT_SHARED | FIEMAP_EXTENT_UNWRITTEN))
		return -EOPNOTSUPP;
	if (!(special & FIEMAP_EXTENT_UNWRITTEN))
		map->extents[map->count++] = (struct lambda_extent){
			from - map->offset, found->fe_physical + from - found->fe_logical, to - from };
	return 0;
}

static int walk(struct inode *inode, struct mapping *map, struct fiemap_extent __user *page)
{
	struct fiemap_extent_info info;
	struct fiemap_extent found;
	u32 i;
	int err;

	do {
		info = (struct fiemap_extent_info){ .fi_extents_max = BATCH, .fi_extents_start = page };
		err = inode->i_op->fiemap(inode, &info, map->next, map->end - map->next);
		for (i = 0; !err && i < info.fi_extents_mapped; i++)
			err = copy_from_user(&found, page + i, sizeof(found)) ? -EFAULT : add(map, &found);
	} while (!err && info.fi_extents_mapped == BATCH && map->next < map->end);
	return err ?: map->write && map->next != map->end ? -EOPNOTSUPP : 0;
}

/*
 * File systems report extents only into user memory, so the caller lends a page. Its other threads
 * could change that page, but they have CAP_SYS_ADMIN, and with it the disk.
 */
int lambda_map_extents(struct inode *inode, u64 offset, u64 size, bool write, struct lambda_extent **extents)
{
	unsigned long page = vm_mmap(NULL, 0, PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, 0);
	struct mapping map = { offset, offset + size, offset, write };
	int err;

	if (IS_ERR_VALUE(page))
		return page;
	map.room = min_t(u64, (size >> inode->i_blkbits) + 2, LAMBDA_MAX_EXTENTS);
	*extents = map.extents = kvmalloc_array(map.room, sizeof(*map.extents), GFP_KERNEL);
	err = map.extents ? walk(inode, &map, (void __user *)page) : -ENOMEM;
	vm_munmap(page, PAGE_SIZE);
	return err ?: map.count;
}

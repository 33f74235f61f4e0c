// SPDX-License-Identifier: GPL-2.0
/*
 * Gives files the numbers by which the portable prefetcher knows them, and finds a file again by its
 * number, even after its inode has left memory. The tables hold no references. The worker holds one
 * file at a time, and none while it is idle.
 */
#include <linux/exportfs.h>
#include <linux/jhash.h>
#include <linux/magic.h>

#include "hook.h"

#define MOUNTS		256
/* The mounts that have had a slot before their numbers repeat. */
#define GENERATIONS	((1 << 24) / MOUNTS - 1)
#define WAYS		8

/* A probe clears @sb before the superblock is freed, which happens through RCU. */
static struct mount_slot {
	struct super_block *sb;
	u32 generation;
} mounts[MOUNTS];

/* An entry's index is the remainder of its number, which grows with each file that takes the entry. */
struct entry {
	struct handle handle;
	u32 number;
	u32 last_use;
};

static struct entry *entries;
static u32 entry_count, uses;

/* The file that the worker holds, together with its superblock's s_umount. */
static struct dentry *held;
static u32 held_number;

static u32 mount_number(u32 slot)
{
	return (READ_ONCE(mounts[slot].generation) + 1) * MOUNTS + slot;
}

/* Return 0 if every slot is taken. The caller keeps the file system mounted. */
static u32 number_of_mount(struct super_block *sb)
{
	u32 slot;

	for (slot = 0; slot < MOUNTS; slot++)
		/* The generation must be read after the superblock: see forget_slot(). */
		if (smp_load_acquire(&mounts[slot].sb) == sb)
			return mount_number(slot);
	for (slot = 0; slot < MOUNTS; slot++)
		if ((READ_ONCE(mounts[slot].sb) ?: cmpxchg(&mounts[slot].sb, NULL, sb) ?: sb) == sb)
			return mount_number(slot);
	return 0;
}

static void forget_slot(struct mount_slot *slot)
{
	WRITE_ONCE(slot->generation, (slot->generation + 1) % GENERATIONS);
	/* The slot's next mount must see the new generation. */
	smp_store_release(&slot->sb, NULL);
}

void files_forget_mount(const struct super_block *sb)
{
	struct mount_slot *slot;

	for (slot = mounts; slot < mounts + MOUNTS; slot++)
		if (READ_ONCE(slot->sb) == sb)
			forget_slot(slot);
}

void files_forget_mounts(void)
{
	memset(mounts, 0, sizeof(mounts));
}

/*
 * The readahead of ext4 and XFS needs no open file. An encrypted or a verity file has state that only
 * an open() sets up, and a DAX file has no cached pages.
 */
static bool can_prefetch(const struct inode *inode)
{
	const struct super_block *sb = inode->i_sb;

	return (sb->s_magic == EXT4_SUPER_MAGIC || sb->s_magic == XFS_SUPER_MAGIC) && sb->s_bdev && sb->s_export_op &&
	       S_ISREG(inode->i_mode) && !IS_ENCRYPTED(inode) && !IS_VERITY(inode) && !IS_DAX(inode) &&
	       inode->i_mapping->a_ops->readahead;
}

/* Return false for a file that cannot be prefetched. */
bool files_handle_of(struct inode *inode, struct handle *handle)
{
	const struct export_operations *operations = inode->i_sb->s_export_op;
	int words = ARRAY_SIZE(handle->words);

	if (!can_prefetch(inode))
		return false;
	*handle = (struct handle){ number_of_mount(inode->i_sb), FILEID_INO32_GEN, { inode->i_ino, inode->i_generation } };
	if (operations->encode_fh)
		handle->type = operations->encode_fh(inode, handle->words, &words, NULL);
	return handle->mount && handle->type != FILEID_INVALID;
}

static bool is_same(const struct handle *one, const struct handle *other)
{
	return !memcmp(one, other, sizeof(*one));
}

/* Lay out an empty table in zeroed memory, and return how many bytes of it that takes. */
size_t files_create(void *memory, size_t most)
{
	entries = memory;
	entry_count = round_down(most / sizeof(*entries), WAYS);
	uses = 0;
	return entry_count * sizeof(*entries);
}

static struct entry *row_of(const struct handle *handle)
{
	return &entries[WAYS * reciprocal_scale(jhash(handle, sizeof(*handle), 0), entry_count / WAYS)];
}

static struct entry *find_in(struct entry *row, const struct handle *handle)
{
	struct entry *entry;

	for (entry = row; entry < row + WAYS; entry++)
		if (is_same(&entry->handle, handle))
			return entry;
	return NULL;
}

/* Return a file's number, or 0. While the worker replaces the entry, this may return another file's. */
u32 files_find(const struct handle *handle)
{
	const struct entry *entry = find_in(row_of(handle), handle);

	return entry ? READ_ONCE(entry->number) : 0;
}

/* Return a file's number. A new file replaces the least recently read one of its row. */
u32 files_number(const struct handle *handle)
{
	struct entry *row = row_of(handle), *entry = find_in(row, handle), *other;
	u32 number;

	if (!entry) {
		for (entry = row, other = row + 1; other < row + WAYS; other++)
			if (uses - other->last_use > uses - entry->last_use)
				entry = other;
		if (!entry->number || check_add_overflow(entry->number, entry_count, &number))
			number = entry - entries + entry_count;
		WRITE_ONCE(entry->number, number);
		entry->handle = *handle;
	}
	entry->last_use = ++uses;
	return entry->number;
}

/*
 * Take a mount's s_umount, unless it is being unmounted, remounted or frozen. An unmount then waits
 * for the worker, and never finds an inode busy. No freeze can begin either, which would block the
 * worker if it had to drop the last reference to a deleted file.
 */
static struct super_block *lock_mount(u32 number)
{
	u32 slot = number % MOUNTS;
	struct super_block *sb;

	rcu_read_lock();
	sb = READ_ONCE(mounts[slot].sb);
	if (sb && !down_read_trylock(&sb->s_umount))
		sb = NULL;
	if (sb && (READ_ONCE(mounts[slot].sb) != sb || mount_number(slot) != number ||
		   sb->s_writers.frozen != SB_UNFROZEN)) {
		up_read(&sb->s_umount);
		sb = NULL;
	}
	rcu_read_unlock();
	return sb;
}

/* RCU keeps a waiting unmount from freeing the semaphore before up_read() is done with it. */
static void unlock_mount(struct super_block *sb)
{
	rcu_read_lock();
	up_read(&sb->s_umount);
	rcu_read_unlock();
}

/* Return the file of a handle, or an error, which is -ESTALE if the file is gone for good. */
static struct dentry *decode(struct super_block *sb, const struct handle *handle)
{
	struct fid fid = { .i32 = { handle->words[0], handle->words[1], handle->words[2] } };
	struct dentry *dentry = sb->s_export_op->fh_to_dentry(sb, &fid, ARRAY_SIZE(handle->words), handle->type);
	struct handle now;

	if (IS_ERR_OR_NULL(dentry))
		return dentry ?: ERR_PTR(-ESTALE);
	/* ext4 lets generation 0 match any file that has reused the inode number. */
	if (files_handle_of(d_inode(dentry), &now) && is_same(&now, handle))
		return dentry;
	dput(dentry);
	return ERR_PTR(-ESTALE);
}

struct address_space *files_open(u32 file)
{
	struct entry *entry = &entries[file % entry_count];
	struct super_block *sb;
	struct dentry *dentry;

	if (held && held_number == file)
		return d_inode(held)->i_mapping;
	files_close();
	sb = entry->number == file && entry->handle.mount ? lock_mount(entry->handle.mount) : NULL;
	if (!sb)
		return NULL;
	dentry = decode(sb, &entry->handle);
	if (IS_ERR(dentry)) {
		if (PTR_ERR(dentry) == -ESTALE)
			entry->handle.mount = 0;
		unlock_mount(sb);
		return NULL;
	}
	held = dentry;
	held_number = file;
	return d_inode(held)->i_mapping;
}

void files_close(void)
{
	struct super_block *sb;

	if (!held)
		return;
	sb = held->d_sb;
	dput(held);
	held = NULL;
	unlock_mount(sb);
}

// SPDX-License-Identifier: GPL-2.0
/*
 * The open files whose readahead is overridden, and what each had before. No reference is held,
 * since that would keep locks, mounts and deleted files alive. Instead the last close of a file
 * takes its entry away, under the row's lock, before the file is freed.
 */
#include <linux/hash.h>
#include <linux/uaccess.h>

#include "readahead.h"

struct open {
	struct file *file;
	struct inode *inode;
	u32 own, set, sweeps;
};

static struct open_row {
	raw_spinlock_t lock;
	struct open way[WAYS];
} rows[1 << OPEN_BITS];

atomic_t opens_held;

void opens_init(void)
{
	u32 i;

	for (i = 0; i < ARRAY_SIZE(rows); i++)
		raw_spin_lock_init(&rows[i].lock);
}

/* With kprobes disarmed through debugfs a close goes unseen, so write only to what is still that file. */
static void restore_readahead(struct open *open)
{
	struct file now;

	if (!copy_from_kernel_nofault(&now, open->file, sizeof(now)) && file_count(&now) &&
	    now.f_inode == open->inode && now.f_ra.ra_pages == open->set) {
		WRITE_ONCE(open->file->f_ra.ra_pages, open->own);
		/*
		 * Linux stops reading around the faults of a file that has missed too often, and only hits
		 * undo that. The misses of our smaller readahead must not count against the file's own.
		 */
		if (open->set < open->own)
			WRITE_ONCE(open->file->f_ra.mmap_miss, 0);
	}
	open->file = NULL;
	atomic_dec(&opens_held);
}

static struct open *find(struct open_row *row, const struct file *file)
{
	struct open *open;

	for (open = row->way; open < row->way + WAYS; open++)
		if (open->file == file)
			return open;
	return NULL;
}

static void override(struct open_row *row, struct file *file, u32 pages)
{
	struct open *open = find(row, file) ?: find(row, NULL);
	u32 now = READ_ONCE(file->f_ra.ra_pages);

	if (!open) {
		atomic64_inc(&table_overflows);
		return;
	}
	if (!open->file)
		atomic_inc(&opens_held);
	/* A value that is not ours came from fadvise(), and is the one to go back to. */
	*open = (struct open){ file, file->f_inode, open->file && now == open->set ? open->own : now, pages };
	WRITE_ONCE(file->f_ra.ra_pages, pages);
}

/*
 * Return whether opens_set() would change nothing, which is so for nearly every read. This takes no lock:
 * a wrong answer is put right by the next read, and nobody else can add a file during its last close.
 */
static bool is_settled(struct open_row *row, const struct file *file, u32 pages)
{
	const struct open *open = find(row, file);

	if (!open)
		return !pages;
	return pages && open->inode == file->f_inode && open->set == pages && !open->sweeps &&
	       file->f_ra.ra_pages == pages;
}

void opens_set(struct file *file, u32 pages)
{
	struct open_row *row = &rows[hash_ptr(file, OPEN_BITS)];
	unsigned long flags;

	if ((!pages && !atomic_read(&opens_held)) || data_race(is_settled(row, file, pages)))
		return;
	raw_spin_lock_irqsave(&row->lock, flags);
	if (pages)
		override(row, file, pages);
	else if (find(row, file))
		restore_readahead(find(row, file));
	raw_spin_unlock_irqrestore(&row->lock, flags);
}

void opens_sweep(u32 sweeps)
{
	struct open_row *row;
	struct open *open;

	for (row = rows; row < rows + ARRAY_SIZE(rows) && atomic_read(&opens_held); row++) {
		raw_spin_lock_irq(&row->lock);
		for (open = row->way; open < row->way + WAYS; open++)
			if (open->file && open->sweeps++ >= sweeps)
				restore_readahead(open);
		raw_spin_unlock_irq(&row->lock);
	}
}

/* SPDX-License-Identifier: GPL-2.0 */
/* What lakeml_klocs.ko exports: the KLOC API (Kannan et al., table 2). */
#ifndef LAKEML_KLOCS_H
#define LAKEML_KLOCS_H

#include <linux/fs.h>

struct lakeml_knode;

struct lakeml_knode_info {
	dev_t device;
	unsigned long inode;
	bool is_socket, is_active;
	u32 inuse, age, bounces, pages, fast_pages, objects, slab_bytes;
	int cpu;
	char name[24];
};

/* These may sleep. Each line names a process, by id or name, or a cgroup, by a path from its root. */
int lakeml_enable_kloc(const char *lines);
void lakeml_kloc_memsize(unsigned int fast_pages);
/* List the knodes, coldest first. Returns how many, or a negative errno. */
int lakeml_get_lru_knodes(struct lakeml_knode_info *infos, u32 room);

/*
 * For the rest, hold a reference to the inode, and rcu_read_lock(). A new knode is added to the kmap.
 * There is none while the hook is off, past the memory limit, or for what is neither a socket nor
 * a regular file on a block device.
 */
struct lakeml_knode *lakeml_map_knode(struct inode *inode);
/* Add a slab object to a knode. It is removed when kmem_cache_free() frees it. */
bool lakeml_knode_add_obj(struct lakeml_knode *knode, const void *object, u32 bytes);
/* A visitor must not sleep or call this API, and returns false to stop. It gets no reference. */
void lakeml_itr_knode_slab(struct lakeml_knode *knode, bool (*visit)(const void *object, u32 bytes, void *data),
			   void *data);
void lakeml_itr_knode_cache(struct lakeml_knode *knode, pgoff_t *index, pgoff_t last,
			    bool (*visit)(struct folio *folio, void *data), void *data);
int lakeml_find_cpu(const struct lakeml_knode *knode);

#endif

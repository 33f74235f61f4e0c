// SPDX-License-Identifier: GPL-2.0
/* Loads only if the KLOC API gives what it should for a cached file. */
#include <linux/file.h>
#include <linux/module.h>
#include <linux/pagemap.h>
#include <linux/slab.h>

#include "lakeml_klocs.h"

static char *path;
static int pages;
module_param(path, charp, 0);
module_param(pages, int, 0);

static bool sum_bytes(const void *object, u32 bytes, void *sum)
{
	*(long *)sum += bytes;
	return true;
}

static bool sum_pages(struct folio *folio, void *sum)
{
	*(long *)sum += folio_nr_pages(folio);
	return true;
}

static int __init user_init(void)
{
	struct kmem_cache *cache = kmem_cache_create("klocs_user", 1000, 0, 0, NULL);
	struct file *file = filp_open(path, O_RDONLY, 0);
	void *object = kmem_cache_alloc(cache, GFP_KERNEL);
	long with = 0, without = 0, cached = 0;
	struct lakeml_knode_info coldest;
	struct lakeml_knode *knode;
	pgoff_t index = 0;
	bool is_right;

	rcu_read_lock();
	knode = lakeml_map_knode(file_inode(file));
	is_right = knode && lakeml_knode_add_obj(knode, object, 1000) && cpu_online(lakeml_find_cpu(knode));
	if (knode) {
		lakeml_itr_knode_slab(knode, sum_bytes, &with);
		lakeml_itr_knode_cache(knode, &index, ULONG_MAX, sum_pages, &cached);
	}
	kmem_cache_free(cache, object);
	if (knode)
		lakeml_itr_knode_slab(knode, sum_bytes, &without);
	rcu_read_unlock();
	is_right &= with - without == 1000 && cached == pages;
	is_right &= lakeml_get_lru_knodes(&coldest, 1) == 1 && coldest.inode == file_inode(file)->i_ino;
	lakeml_kloc_memsize(77);
	is_right &= !lakeml_enable_kloc("named\n");
	fput(file);
	kmem_cache_destroy(cache);
	return is_right ? 0 : -EINVAL;
}

static void __exit user_exit(void)
{
}

module_init(user_init);
module_exit(user_exit);
MODULE_DESCRIPTION("A test of the KLOC API");
MODULE_LICENSE("GPL");

// SPDX-License-Identifier: GPL-2.0
/* Each knode's slab objects, by their addresses. Its open files are among them, and make up `inuse`. */
#include <linux/module.h>

#include "klocs.h"

struct object {
	union {
		void *next_free;
		struct hlist_node link;
	};
	struct list_head sibling;
	const void *address;
	struct lakeml_knode *knode;
	u32 bytes;
	bool is_open;
};

static struct pool objects = { sizeof(struct object), NULL, __RAW_SPIN_LOCK_UNLOCKED(objects.lock) };
static struct table table;

static struct object *in_bucket(const void *address)
{
	struct object *object;

	hlist_for_each_entry(object, bucket_of(&table, address), link)
		if (object->address == address)
			return object;
	return NULL;
}

static void release(struct object *object)
{
	struct lakeml_knode *knode = object->knode;

	hlist_del(&object->link);
	raw_spin_lock(&knode->lock);
	list_del(&object->sibling);
	knode->object_count--;
	knode->slab_bytes -= object->bytes;
	if (object->is_open)
		lakeml_heat_close(&knode->heat);
	raw_spin_unlock(&knode->lock);
	pool_give(&objects, object);
}

/* Add an object. It replaces any at the same address, which must have been freed unnoticed. */
bool object_add(struct lakeml_knode *knode, const struct inode *inode, const void *address, u32 bytes, bool is_open)
{
	struct object *object = pool_take(&objects), *old;
	unsigned long flags;
	bool exists;

	if (!object)
		return false;
	*object = (struct object){ .address = address, .knode = knode, .bytes = bytes, .is_open = is_open };
	raw_spin_lock_irqsave(lock_of(&table, address), flags);
	old = in_bucket(address);
	if (old)
		release(old);
	raw_spin_lock(&knode->lock);
	exists = inode && knode->inode == inode;
	if (exists) {
		hlist_add_head(&object->link, bucket_of(&table, address));
		list_add(&object->sibling, &knode->objects);
		knode->object_count++;
		knode->slab_bytes += bytes;
		if (is_open)
			lakeml_heat_open(&knode->heat);
	}
	raw_spin_unlock(&knode->lock);
	raw_spin_unlock_irqrestore(lock_of(&table, address), flags);
	if (!exists)
		pool_give(&objects, object);
	return exists;
}

bool lakeml_knode_add_obj(struct lakeml_knode *knode, const void *object, u32 bytes)
{
	return object_add(knode, READ_ONCE(knode->inode), object, bytes, false);
}
EXPORT_SYMBOL_GPL(lakeml_knode_add_obj);

bool object_is_known(const struct lakeml_knode *knode, const void *address)
{
	struct object *object;
	unsigned long flags;
	bool is_known;

	raw_spin_lock_irqsave(lock_of(&table, address), flags);
	object = in_bucket(address);
	is_known = object && object->knode == knode;
	raw_spin_unlock_irqrestore(lock_of(&table, address), flags);
	return is_known;
}

static void forget(const struct lakeml_knode *only_of, const void *address)
{
	struct object *object;
	unsigned long flags;

	raw_spin_lock_irqsave(lock_of(&table, address), flags);
	object = in_bucket(address);
	if (object && (!only_of || object->knode == only_of))
		release(object);
	raw_spin_unlock_irqrestore(lock_of(&table, address), flags);
}

void object_forget(const void *address)
{
	if (!hlist_empty(bucket_of(&table, address)))
		forget(NULL, address);
}

/* Remove all objects of a knode that has lost its inode, and so can gain no more. */
void objects_forget_all(struct lakeml_knode *knode)
{
	struct object *first;
	unsigned long flags;
	const void *address;

	for (;;) {
		raw_spin_lock_irqsave(&knode->lock, flags);
		first = list_first_entry_or_null(&knode->objects, struct object, sibling);
		address = first ? first->address : NULL;
		raw_spin_unlock_irqrestore(&knode->lock, flags);
		if (!first)
			return;
		forget(knode, address);
	}
}

void lakeml_itr_knode_slab(struct lakeml_knode *knode, bool (*visit)(const void *object, u32 bytes, void *data),
			   void *data)
{
	struct object *object;
	unsigned long flags;

	raw_spin_lock_irqsave(&knode->lock, flags);
	list_for_each_entry(object, &knode->objects, sibling)
		if (!visit(object->address, object->bytes, data))
			break;
	raw_spin_unlock_irqrestore(&knode->lock, flags);
}
EXPORT_SYMBOL_GPL(lakeml_itr_knode_slab);

int objects_start(void)
{
	return table_make(&table);
}

void objects_stop(void)
{
	pool_empty(&objects);
	table_free(&table);
}

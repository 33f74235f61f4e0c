// SPDX-License-Identifier: GPL-2.0
/* Feature registries: names, schemas, classifiers, and the ioctls that read them. */
#include <linux/export.h>
#include <linux/slab.h>
#include <linux/srcu.h>
#include <linux/uaccess.h>

#include "registry.h"

static DEFINE_MUTEX(registries_lock);
static LIST_HEAD(registries);
DEFINE_STATIC_SRCU(scoring);

static void registry_release(struct kref *ref)
{
	struct lakeml_registry *registry = container_of(ref, struct lakeml_registry, ref);

	kvfree(registry->ring);
	kvfree(registry->open);
	kvfree(registry->place);
	kvfree(registry->key);
	kfree(registry);
}

void lakeml_put_registry(struct lakeml_registry *registry)
{
	kref_put(&registry->ref, registry_release);
}
EXPORT_SYMBOL_GPL(lakeml_put_registry);

static struct lakeml_registry *find_registry(const char *name, const char *sys)
{
	struct lakeml_registry *registry;

	lockdep_assert_held(&registries_lock);
	list_for_each_entry(registry, &registries, link)
		if (!strcmp(registry->info.name, name) && !strcmp(registry->info.sys, sys))
			return registry;
	return NULL;
}

struct lakeml_registry *lakeml_get_registry(const char *name, const char *sys)
{
	struct lakeml_registry *registry;

	mutex_lock(&registries_lock);
	registry = find_registry(name, sys);
	if (registry)
		kref_get(&registry->ref);
	mutex_unlock(&registries_lock);
	return registry;
}
EXPORT_SYMBOL_GPL(lakeml_get_registry);

int lakeml_feature_index(const struct lakeml_registry *registry, const char *key)
{
	u32 i;

	for (i = 0; i < registry->info.features; i++)
		if (!strcmp(registry->key[i].name, key))
			return i;
	return -ENOENT;
}
EXPORT_SYMBOL_GPL(lakeml_feature_index);

static int lay_out(struct lakeml_registry *registry, const struct lakeml_feature *schema, u32 features)
{
	u32 in_vector = 0, i;

	registry->key = lakeml_alloc(features * sizeof(*registry->key));
	registry->place = lakeml_alloc(features * sizeof(*registry->place));
	if (!registry->key || !registry->place)
		return -ENOMEM;
	for (i = 0; i < features; i++) {
		struct lakeml_key *key = &registry->key[i];

		*key = (struct lakeml_key){ .size = schema[i].size, .decimals = schema[i].decimals,
					    .entries = schema[i].entries };
		if (!key->size || key->size > LAKEML_MAX_VALUE || !key->entries ||
		    key->entries > LAKEML_MAX_ENTRIES || key->decimals > LAKEML_MAX_DECIMALS ||
		    strscpy(key->name, schema[i].key, sizeof(key->name)) <= 0 ||
		    lakeml_feature_index(registry, key->name) >= 0)
			return -EINVAL;
		registry->place[i] = (struct lakeml_place){ registry->words, in_vector };
		registry->words += DIV_ROUND_UP(key->size, 8);
		in_vector += DIV_ROUND_UP(key->size, 8) * key->entries;
		registry->depth = max(registry->depth, key->entries);
		registry->info.features++;
	}
	registry->info.vector_size = sizeof(struct lakeml_vector) + in_vector * sizeof(u64);
	if (registry->info.vector_size > LAKEML_MAX_VECTOR ||
	    (u64)registry->info.window * lakeml_cell_size(registry) > LAKEML_MAX_RING)
		return -E2BIG;
	registry->cells = registry->info.window + registry->depth;
	registry->open = lakeml_alloc(registry->words * sizeof(*registry->open));
	registry->ring = lakeml_alloc(registry->cells * lakeml_cell_size(registry));
	return registry->open && registry->ring ? 0 : -ENOMEM;
}

struct lakeml_registry *lakeml_create_registry(const char *name, const char *sys,
					       const struct lakeml_feature *schema, u32 features,
					       u32 window)
{
	struct lakeml_registry *registry = kzalloc(sizeof(*registry), GFP_KERNEL);
	int err = -EINVAL;

	if (!registry)
		return ERR_PTR(-ENOMEM);
	kref_init(&registry->ref);
	registry->info.window = window;
	if (window && features && features <= LAKEML_MAX_KEYS &&
	    strscpy(registry->info.name, name, LAKEML_SLOT_LEN) > 0 &&
	    strscpy(registry->info.sys, sys, LAKEML_SLOT_LEN) > 0)
		err = lay_out(registry, schema, features);

	mutex_lock(&registries_lock);
	if (!err && find_registry(name, sys))
		err = -EEXIST;
	if (!err)
		list_add_tail(&registry->link, &registries);
	mutex_unlock(&registries_lock);
	if (!err)
		return registry;
	lakeml_put_registry(registry);
	return ERR_PTR(err);
}
EXPORT_SYMBOL_GPL(lakeml_create_registry);

void lakeml_registry_set_consumer(struct lakeml_registry *registry, struct lakeml_consumer *consumer)
{
	/* Only the registry's creator calls this, so no lock is needed. */
	struct lakeml_consumer *old = rcu_replace_pointer(registry->consumer, consumer, true);

	if (old) {
		synchronize_rcu();
		old->release(old);
	}
}

void lakeml_destroy_registry(struct lakeml_registry *registry)
{
	u32 arch;

	lakeml_registry_set_consumer(registry, NULL);
	mutex_lock(&registries_lock);
	list_del(&registry->link);
	mutex_unlock(&registries_lock);
	for (arch = 0; arch < LAKEML_ARCHS; arch++)
		RCU_INIT_POINTER(registry->classifier[arch], NULL);
	lakeml_register_policy(registry, NULL);
	lakeml_put_registry(registry);
}
EXPORT_SYMBOL_GPL(lakeml_destroy_registry);

int lakeml_register_classifier(struct lakeml_registry *registry, enum lakeml_arch arch,
			       const struct lakeml_classifier *classifier)
{
	if ((u32)arch >= LAKEML_ARCHS)
		return -EINVAL;
	rcu_assign_pointer(registry->classifier[arch], classifier);
	synchronize_srcu(&scoring);
	return 0;
}
EXPORT_SYMBOL_GPL(lakeml_register_classifier);

void lakeml_register_policy(struct lakeml_registry *registry, const struct lakeml_policy *policy)
{
	rcu_assign_pointer(registry->policy, policy);
	synchronize_srcu(&scoring);
}
EXPORT_SYMBOL_GPL(lakeml_register_policy);

static int score_on(struct lakeml_registry *registry, u32 arch, const void *batch, u32 count,
		    s64 *scores)
{
	const struct lakeml_classifier *classifier = NULL;

	if (arch < LAKEML_ARCHS)
		classifier = srcu_dereference(registry->classifier[arch], &scoring);
	if (!classifier)
		return -ENODEV;
	return classifier->score(classifier, registry, batch, count, scores) ?: arch;
}

int lakeml_score_features(struct lakeml_registry *registry, const void *batch, u32 count,
			  s64 *scores)
{
	int reader = srcu_read_lock(&scoring), result;
	const struct lakeml_policy *policy = srcu_dereference(registry->policy, &scoring);
	u32 arch = policy ? policy->choose(policy, count) : LAKEML_ARCH_CPU;

	result = score_on(registry, arch, batch, count, scores);
	if (result < 0 && arch != LAKEML_ARCH_CPU)
		result = score_on(registry, LAKEML_ARCH_CPU, batch, count, scores);
	srcu_read_unlock(&scoring, reader);
	return result;
}
EXPORT_SYMBOL_GPL(lakeml_score_features);

int lakeml_registries_list(struct lakeml_request *req)
{
	struct lakeml_registry *registry;
	int err = 0;

	mutex_lock(&registries_lock);
	list_for_each_entry(registry, &registries, link) {
		struct lakeml_registry_info info = registry->info;
		size_t keys = info.features * sizeof(*registry->key);
		void __user *out = u64_to_user_ptr(req->out + req->result);

		lakeml_vectors_count(registry, &info);
		req->result += sizeof(info) + keys;
		if (req->result <= req->out_size && (copy_to_user(out, &info, sizeof(info)) ||
						     copy_to_user(out + sizeof(info), registry->key, keys)))
			err = -EFAULT;
	}
	mutex_unlock(&registries_lock);
	return err;
}

/* Copy vectors to user space in chunks, and drop each chunk from the ring only once it is copied. */
static int take_vectors(struct lakeml_registry *registry, struct lakeml_request *req)
{
	size_t size = lakeml_vector_size(registry), count;
	void *batch = lakeml_alloc(LAKEML_MAX_VECTOR);
	int err = batch ? 0 : -ENOMEM;

	while (!err && lakeml_relax()) {
		count = min_t(u64, req->out_size - req->result, LAKEML_MAX_VECTOR) / size;
		count = lakeml_get_features(registry, LAKEML_ALL_VECTORS, batch, count);
		if (!count)
			break;
		if (copy_to_user(u64_to_user_ptr(req->out + req->result), batch, count * size)) {
			err = req->result ? 0 : -EFAULT;
			break;
		}
		req->result += count * size;
		lakeml_vectors_drop(registry,
				    ((struct lakeml_vector *)(batch + (count - 1) * size))->sequence + 1, count);
	}
	lakeml_free(batch);
	return err;
}

int lakeml_registry_take(struct lakeml_request *req)
{
	char sys[LAKEML_SLOT_LEN] = {};
	struct lakeml_registry *registry;
	int err;

	if (copy_from_user(sys, u64_to_user_ptr(req->in), min_t(u64, req->in_size, sizeof(sys) - 1)))
		return -EFAULT;
	if (mutex_lock_killable(&registries_lock))
		return -EINTR;
	registry = find_registry(req->slot, sys);
	if (!registry)
		err = lakeml_fail(req, -ENOENT, "there is no registry '%s' of '%s'", req->slot, sys);
	else if (req->out_size < lakeml_vector_size(registry))
		err = lakeml_fail(req, -ENOSPC, "a vector needs %zu bytes", lakeml_vector_size(registry));
	else
		err = take_vectors(registry, req);
	mutex_unlock(&registries_lock);
	return err;
}

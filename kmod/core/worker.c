// SPDX-License-Identifier: GPL-2.0
/* Where lakeml_worker.ko registers its handlers, and the symbols that only it may use. */
#include <linux/module.h>
#include <net/genetlink.h>

#include "registry.h"
#include "worker.h"

static const struct lakeml_worker_ops __rcu *registered_ops;

void lakeml_worker_register(const struct lakeml_worker_ops *ops)
{
	rcu_assign_pointer(registered_ops, ops);
}
EXPORT_SYMBOL_GPL(lakeml_worker_register);

void lakeml_worker_unregister(void)
{
	RCU_INIT_POINTER(registered_ops, NULL);
	/* lakeml_worker_get() may still be reading the module's memory, although it can no longer pin it. */
	synchronize_rcu();
}
EXPORT_SYMBOL_GPL(lakeml_worker_unregister);

const struct lakeml_worker_ops *lakeml_worker_get(void)
{
	const struct lakeml_worker_ops *ops;

	rcu_read_lock();
	ops = rcu_dereference(registered_ops);
	if (ops && !try_module_get(ops->owner))
		ops = NULL;
	rcu_read_unlock();
	return ops;
}

void lakeml_worker_put(const struct lakeml_worker_ops *ops)
{
	module_put(ops->owner);
}

/* No header in ../include declares these for other modules, so they may change in any release. */
EXPORT_SYMBOL_GPL(lakeml_alloc);
EXPORT_SYMBOL_GPL(lakeml_free);
EXPORT_SYMBOL_GPL(lakeml_relax);
EXPORT_SYMBOL_GPL(lakeml_clock_ns);
EXPORT_SYMBOL_GPL(lakeml_fail);
EXPORT_SYMBOL_GPL(lakeml_family);
EXPORT_SYMBOL_GPL(lakeml_engine_init);
EXPORT_SYMBOL_GPL(lakeml_engine_destroy);
EXPORT_SYMBOL_GPL(lakeml_engine_scratch);
EXPORT_SYMBOL_GPL(lakeml_engine_infer);
EXPORT_SYMBOL_GPL(lakeml_registry_set_consumer);
EXPORT_SYMBOL_GPL(lakeml_vectors_count);
EXPORT_SYMBOL_GPL(lakeml_vectors_drop);

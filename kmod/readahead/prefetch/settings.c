// SPDX-License-Identifier: GPL-2.0
/* The module's parameters, except those of the scope. A write that is refused changes nothing. */
#include <linux/module.h>

#include "hook.h"

#define MAX_SETTING 1000000

struct settings settings = {
	.policy = BY_MODEL,
	.rule = { 100, 300, 30, 200, 1000, 300, 80, 50 },
	.price = 300,
	.allowance = 120,
	.table_kib = 4096,
	.pages_per_second = 1 << 16,
};

DEFINE_PER_CPU(u64[TOTALS], totals);

static int set_rule(const char *text, const struct kernel_param *param)
{
	int parsed[1 + LAKEML_RULE_SETTINGS] = {}, i;
	const char *rest = strchr(text, '-') ?: get_options(text, ARRAY_SIZE(parsed), parsed);

	if (*skip_spaces(rest) || parsed[0] != LAKEML_RULE_SETTINGS)
		return -EINVAL;
	for (i = 0; i < LAKEML_RULE_SETTINGS; i++)
		if ((u32)parsed[1 + i] > MAX_SETTING)
			return -EINVAL;
	for (i = 0; i < LAKEML_RULE_SETTINGS; i++)
		WRITE_ONCE(settings.rule[i], parsed[1 + i]);
	return 0;
}

static int get_rule(char *text, const struct kernel_param *param)
{
	int length = 0, i;

	for (i = 1; i <= LAKEML_RULE_SETTINGS; i++)
		length += sysfs_emit_at(text, length, "%u%c", settings.rule[i - 1],
					i < LAKEML_RULE_SETTINGS ? ',' : '\n');
	return length;
}

static int set_table_kib(const char *text, const struct kernel_param *param)
{
	unsigned int kib;

	if (kstrtouint(text, 0, &kib) || kib < LAKEML_MIN_TABLE_KIB || kib > LAKEML_MAX_TABLE_KIB)
		return -EINVAL;
	return tables_resize(kib);
}

static int get_state(char *text, const struct kernel_param *param)
{
	u64 sums[TOTALS] = {};
	int length = 0, total, cpu;

	for_each_possible_cpu(cpu)
		for (total = 0; total < TOTALS; total++)
			sums[total] += per_cpu(totals[total], cpu);
	for (total = 0; total < TOTALS; total++)
		length += sysfs_emit_at(text, length, "%llu%c", sums[total], total + 1 < TOTALS ? ' ' : '\n');
	return length;
}

lakeml_param_range(policy, settings.policy, BY_MODEL, BY_NONE);
MODULE_PARM_DESC(policy, "What gives a candidate its chance. 0: the model, 1: the rule, 2: nothing is prefetched");
lakeml_param(rule, set_rule, get_rule, NULL, NULL);
MODULE_PARM_DESC(rule, "The 8 settings of the hand-written rule, comma-separated");
lakeml_param_range(price, settings.price, 0, MAX_SETTING);
MODULE_PARM_DESC(price, "Stalls that a prefetch must be expected to save for 1,000 pages that it is expected to waste");
lakeml_param_range(allowance, settings.allowance, 0, MAX_SETTING);
MODULE_PARM_DESC(allowance, "Pages that may be wasted for 1,000 pages that readers need from the device");
lakeml_param(table_kib, set_table_kib, param_get_uint, &settings.table_kib, NULL);
MODULE_PARM_DESC(table_kib, "Memory for all tables, in KiB. A change empties them");
lakeml_param_range(pages_per_second, settings.pages_per_second, 1, 1 << 24);
MODULE_PARM_DESC(pages_per_second, "Most pages to prefetch per second");
lakeml_param_shown(state, get_state);
MODULE_PARM_DESC(state, "Read-only: the counters of enum total in hook.h");

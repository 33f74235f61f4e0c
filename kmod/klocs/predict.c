// SPDX-License-Identifier: GPL-2.0
/* Runs the model on a knode, and scores its predictions. Only the tick calls these functions. */
#include <linux/sched.h>

#include "klocs.h"

/*
 * Score the pending prediction once its label is known: a regression's at the end of the horizon, and
 * a classifier's at the next use if that comes sooner.
 */
void score_prediction(struct lakeml_knode *knode)
{
	struct pending_prediction *pending = &knode->pending;
	struct lakeml_verdict verdict = { pending->binding, pending->decision };

	if (!pending->binding)
		return;
	pending->waited++;
	if (pending->is_regression && pending->waited >= LAKEML_HORIZON)
		lakeml_hook_judge_value(&klocs_hook, &verdict,
					lakeml_reuse_total(&knode->heat.reuse) - pending->total_reuse);
	else if (!pending->is_regression && (pending->waited > LAKEML_HORIZON || !knode->heat.age))
		lakeml_hook_judge(&klocs_hook, &verdict, lakeml_wait_class(pending->waited));
	else
		return;
	pending->binding = 0;
}

static struct lakeml_verdict ask(struct lakeml_knode *knode)
{
	s64 features[LAKEML_KNODE_FEATURES];
	struct lakeml_verdict verdict;

	lakeml_heat_features(&knode->heat, features);
	lakeml_hook_ask(&klocs_hook, features, &verdict);
	if (verdict.binding)
		this_cpu_inc(totals[INFERENCES]);
	if (verdict.decision == LAKEML_MISSING)
		return verdict;
	if (verdict.head != LAKEML_HEAD_REGRESSION)
		verdict.decision = lakeml_clamp(verdict.decision, 0, LAKEML_WAITS - 1);
	if (!knode->pending.binding)
		knode->pending = (struct pending_prediction){
			.binding = verdict.binding,
			.decision = verdict.decision,
			.total_reuse = lakeml_reuse_total(&knode->heat.reuse),
			.is_regression = verdict.head == LAKEML_HEAD_REGRESSION,
		};
	return verdict;
}

/* Return a classifier's class of the wait until the knode's next use, or LAKEML_MISSING. */
s64 predict_wait(struct lakeml_knode *knode)
{
	struct lakeml_verdict verdict = ask(knode);

	return verdict.head == LAKEML_HEAD_REGRESSION ? LAKEML_MISSING : verdict.decision;
}

/* Return a knode's predicted reuse, or LAKEML_MISSING. This may sleep. */
s64 predict_reuse(void *owner, void *unused)
{
	struct lakeml_knode *knode = owner;
	struct lakeml_verdict verdict;
	bool is_regression;

	if (knode->heat.is_predicted)
		return knode->heat.predicted;
	cond_resched();
	verdict = ask(knode);
	is_regression = verdict.head == LAKEML_HEAD_REGRESSION;
	return lakeml_keep_prediction(&knode->heat, is_regression,
				      is_regression ? lakeml_hook_thousandths(&klocs_hook, &verdict) : verdict.decision);
}

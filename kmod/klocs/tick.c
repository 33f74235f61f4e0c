// SPDX-License-Identifier: GPL-2.0
/* The periodic tick: ages every knode, shares out the fast memory, and migrates pages to match. */
#include <linux/pid_namespace.h>
#include <linux/slab.h>
#include <linux/sort.h>
#include <linux/uaccess.h>
#include <linux/vmstat.h>

#include "../include/compat.h"
#include "../include/lakeml_health.h"
#include "klocs.h"

#define RECOUNT_EVERY 64
#define REST_TICKS 4

static void tick(struct work_struct *work);
static DECLARE_DELAYED_WORK(ticker, tick);
static DEFINE_MUTEX(moving);
static struct lakeml_terms terms;

/* Set a knode's fast node from its last user's present CPU, even if that task has not used the file there. */
static void follow_user(struct lakeml_knode *knode)
{
	struct task_struct *user = knode->user ? pid_task(find_pid_ns(knode->user, &init_pid_ns), PIDTYPE_PID) : NULL;
	int home = home_for(user ? task_cpu(user) : knode->cpu);

	if (home == knode->home)
		return;
	WRITE_ONCE(knode->home, home);
	knode->needs_count = true;
	lakeml_heat_bounce(&knode->heat);
	knode->heat.is_following = READ_ONCE(settings.fast_node) == NUMA_NO_NODE;
}

/* Age a knode by one tick, and return whether it still has a valid inode. */
static bool age(struct lakeml_knode *knode, u32 cold_ticks, bool counts)
{
	struct inode *inode;
	bool is_stale, is_lost;

	rcu_read_lock();
	raw_spin_lock_irq(&knode->lock);
	inode = knode->inode;
	is_stale = inode && knode_is_stale(knode);
	if (inode && !is_stale) {
		follow_user(knode);
		lakeml_heat_tick(&knode->heat, cold_ticks, READ_ONCE(settings.average_ticks));
		counts = knode->needs_count || (counts && (knode->heat.pages || inode->i_mapping->nrpages));
	}
	/* An inode that is being freed just now looks the same, but not for a whole tick. */
	is_lost = is_stale && knode->looked_stale;
	knode->looked_stale = is_stale;
	raw_spin_unlock_irq(&knode->lock);
	if (is_lost) {
		this_cpu_inc(totals[STALE]);
		kmap_forget(inode);
	}
	rcu_read_unlock();
	if (inode && !is_stale && counts)
		recount(knode);
	return inode && !is_stale;
}

static bool claim_for(struct lakeml_knode *knode, u32 policy, u32 cold_ticks, struct lakeml_claim *claim)
{
	s64 wait_class = LAKEML_MISSING;
	bool has_pages;

	score_prediction(knode);
	if (READ_ONCE(knode->heat.pages)) {
		lakeml_hook_count(&klocs_hook);
		if (policy != KLOCS)
			wait_class = predict_wait(knode);
		else if (!is_enforced())
			predict_reuse(knode, NULL);	/* so that a model in shadow is scored on every knode */
	}
	raw_spin_lock_irq(&knode->lock);
	has_pages = knode->inode && knode->heat.pages;
	lakeml_inflow_add(&terms.inflow, &knode->heat.reuse);
	*claim = lakeml_heat_claim(&knode->heat, cold_ticks, wait_class);
	claim->owner = knode;
	claim->is_deleted = has_pages && !knode_is_stale(knode) && !knode->inode->i_nlink;
	raw_spin_unlock_irq(&knode->lock);
	return has_pages;
}

/*
 * Migrate a knode's pages towards its grant, and return how many moved. If none did, skip it for
 * some ticks.
 */
static u32 apply_claim(const struct lakeml_claim *claim, u32 max_moves, unsigned long deadline)
{
	struct lakeml_knode *knode = claim->owner;
	u32 moved;

	if (!max_moves || !time_before(jiffies, deadline))
		return 0;
	if (knode->rest) {
		knode->rest--;
		return 0;
	}
	max_moves = min_t(u32, max_moves, abs((s64)claim->granted - claim->fast));
	moved = move_pages_of(knode, claim->granted > claim->fast, max_moves, deadline);
	raw_spin_lock_irq(&knode->lock);
	knode->rest = moved ? 0 : REST_TICKS;
	knode->heat.is_out |= moved && claim->granted < claim->fast;
	raw_spin_unlock_irq(&knode->lock);
	return moved;
}

/* Return how many pages the fast node lacks of its headroom. If that follows each user, any node with CPUs is fast. */
static u64 fast_node_shortage(void)
{
	int fast = READ_ONCE(settings.fast_node), node, i;
	u64 managed = 0, free = 0;

	for_each_node_state(node, N_MEMORY) {
		if (fast == NUMA_NO_NODE ? !node_state(node, N_CPU) : node != fast)
			continue;
		for (i = 0; i < MAX_NR_ZONES; i++) {
			struct zone *zone = &NODE_DATA(node)->node_zones[i];

			managed += zone_managed_pages(zone);
			free += zone_page_state(zone, NR_FREE_PAGES);
		}
	}
	return managed / LAKEML_HEADROOM - min(managed / LAKEML_HEADROOM, free);
}

static struct lakeml_placement placement = LAKEML_PLACEMENT_INIT(placement);

/* The claims still have the reuse of the moving average here, so a model cannot excuse its own misses. */
static void sample_health(const struct lakeml_claim *claims, u32 count, u32 policy)
{
	u64 accesses = 0, hits = 0, pages = 0, fast = 0;
	u32 cpu, i;

	for_each_possible_cpu(cpu) {
		accesses += per_cpu(totals[ACCESSES], cpu);
		hits += per_cpu(totals[FAST_ACCESSES], cpu);
	}
	for (i = 0; i < count; i++) {
		pages += claims[i].pages;
		fast += claims[i].fast;
	}
	/* While no promotion would pay, the policy misses on purpose: leave those misses out of the period. */
	if (policy == KLOCS && !lakeml_has_hot_slow_pages(claims, count, &terms))
		lakeml_placement_restart(&placement, accesses - (hits - placement.hits), placement.hits);
	/* The other policies are baselines that move nothing, and that are meant to be poor. */
	if (policy_migrates(policy))
		lakeml_placement_update(&placement, accesses, hits, pages, fast);
	else
		lakeml_placement_restart(&placement, accesses, hits);
}

void ticks_health(struct lakeml_hook *unused, struct lakeml_total *total)
{
	lakeml_placement_read(&placement, total);
}

/* Set each claim's grant, and sort the claims: the first has the best right to fast memory. */
static void grant(struct lakeml_claim *claims, u32 count, u32 policy)
{
	terms.budget = READ_ONCE(settings.fast_pages);
	terms.shortage = fast_node_shortage();
	if (policy == KLOCS) {
		lakeml_estimate_reuse(claims, count, &terms, predict_reuse, NULL);
		sort(claims, count, sizeof(*claims), lakeml_most_reused_first, NULL);
		lakeml_break_even(claims, count, &terms);
	} else {
		sort(claims, count, sizeof(*claims), lakeml_hotter_first, NULL);
		lakeml_grant(claims, count, terms.budget, terms.shortage);
	}
}

static void decide(struct lakeml_claim *claims, u32 count, u32 policy, u32 period_ms)
{
	u32 moves = min_t(u64, DIV_ROUND_UP((u64)READ_ONCE(settings.pages_per_second) * period_ms, 1000), U32_MAX), i;
	bool migrates = is_enforced() && policy_migrates(policy);
	unsigned long deadline;

	grant(claims, count, policy);
	for (i = 0; i < count; i++)
		lakeml_hook_compare(&klocs_hook, claims[i].granted != claims[i].fast,
				    migrates && claims[i].granted != claims[i].fast);
	deadline = jiffies + msecs_to_jiffies(period_ms);
	mutex_lock(&moving);
	for (i = count; migrates && i--;)
		if (claims[i].granted < claims[i].fast)
			moves -= apply_claim(&claims[i], moves, deadline);
	for (i = 0; migrates && i < count; i++)
		if (claims[i].granted > claims[i].fast)
			moves -= apply_claim(&claims[i], moves, deadline);
	mutex_unlock(&moving);
}

static void tick(struct work_struct *work)
{
	u32 period_ms = READ_ONCE(settings.tick_ms), cold_ticks = READ_ONCE(settings.cold_ticks);
	u32 room = atomic_long_read(&knode_count) + 64, count = 0, policy = READ_ONCE(settings.policy);
	struct lakeml_claim *claims = kvmalloc_array(room + 1, sizeof(*claims), GFP_KERNEL | __GFP_NOWARN);
	unsigned long next = jiffies + msecs_to_jiffies(period_ms);
	struct lakeml_knode *knode;
	static u32 ticks;
	u32 turn = ticks++;

	placing_follow_settings();
	terms.move_cost = READ_ONCE(settings.move_cost);
	terms.margin = READ_ONCE(settings.margin);
	lakeml_inflow_age(&terms.inflow);
	for_each_knode(knode) {
		if (age(knode, cold_ticks, !(turn++ % RECOUNT_EVERY)) && claims)
			count += claim_for(knode, policy, cold_ticks, &claims[count]) && count < room;
		cond_resched();
	}
	sample_health(claims, count, policy);
	decide(claims, count, policy, period_ms);
	kvfree(claims);
	queue_delayed_work(lakeml_unbound_wq, &ticker, max_t(long, next - jiffies, 1));
}

void ticks_start(void)
{
	terms = (struct lakeml_terms){};
	lakeml_placement_restart(&placement, 0, 0);
	queue_delayed_work(lakeml_unbound_wq, &ticker, 0);
}

void ticks_stop(void)
{
	cancel_delayed_work_sync(&ticker);
}

void ticks_wait(void)
{
	mutex_lock(&moving);
	mutex_unlock(&moving);
}

/* A stand-in kernel: types for gcc to describe in BTF, and the module's evaluator to read them. */
#include "table.h"

enum color { RED = 3, GREEN };
struct inner { short small; unsigned char byte; };
struct kernfs_node { unsigned long long id; };
struct cgroup { struct kernfs_node *kn; };
struct css_set { struct cgroup *dfl_cgrp; };
struct task_struct {
	int pid, tgid;
	unsigned long long start_time;
	char comm[16];
	struct task_struct *group_leader;
	struct css_set *cgroups;
};
struct sock { int state; };
struct inet_sock { struct sock sk; int port; };
struct tcp_sock { struct inet_sock inet; int rtt; struct inner queue; };
struct thing {
	long big;
	struct inner inner;
	union { int negative; unsigned int positive; };
	unsigned int low : 3, high : 9;
	int signed_bits : 4;
	enum color color;
	struct thing *next, *null;
	int array[3];
	struct inner *inners;
	struct task_struct *leader, *heir;
	struct sock *sk;
	struct inner *queue;
	char *user, *kernel;
};

struct inner inners[2] = { { 1, 2 }, { 30, 40 } };
struct kernfs_node node = { 99 };
struct cgroup cgroup = { &node };
struct css_set set = { &cgroup };
/* The heir has the leader's pid, later. */
struct task_struct leader = { 40, 40, 1000, "a-long-name", &leader, &set };
struct task_struct thread = { 41, 40, 2000, "workers", &leader, &set };
struct task_struct heir = { 40, 40, 3000, "sh", &heir, &set };
struct tcp_sock tcp = { { { 1 }, 80 }, 250 };
struct thing second = { .big = 77 };
struct thing first = { 1L << 40, { -2, 200 }, { -5 }, 5, 300, -3, GREEN, &second, 0,
		       { 10, 20, 30 }, inners, &leader, &heir, &tcp.inet.sk, &tcp.queue,
		       (char *)0x7000123, (char *)0xffff888000001123 };
int tunable = -9;

int decide(struct thing *t, int n)
{
	return t->big += n;
}

static s64 outside(const struct lakeml_node *node, s64 address, void *context)
{
	u64 value = 0;

	if (node->op == LAKEML_OP_ARG)
		return node->imm ? 0x12345678ffffffffLL : (s64)&first;
	if (node->op == LAKEML_OP_CURRENT)
		return (s64)&thread;
	if (node->op == LAKEML_OP_CPU)
		return 3;
	if (node->op != LAKEML_OP_LOAD)
		return 0xabcd00000001LL;
	if ((u64)address < 4096)
		return LAKEML_MISSING;
	memcpy(&value, (void *)address, node->size);
	return value;
}

void evaluate(const struct lakeml_table *table, s64 *values)
{
	for (u32 i = 0; i < table->nodes; i++) {
		if (i == table->entry_nodes)
			first.big++;
		values[i] = lakeml_node_value(lakeml_table_nodes(table) + i, values, 0, outside);
	}
	first.big = 1L << 40;
}

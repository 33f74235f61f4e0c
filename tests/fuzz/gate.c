/* Whatever an agent commits or stages, a CPU runs one thread at most, and only one that the gate knows to run there. */
#include "fuzz.h"

#include "gate.h"

#define CPUS 3
#define THREADS 6

static struct input *agent;
static struct gate gate;

static struct lakeml_txn any_txn(void)
{
	u32 id = byte(agent) % (THREADS + 2);
	struct gate_thread *thread = gate_find(&gate, id);
	struct lakeml_txn txn = { .thread = id };

	txn.cpu = byte(agent) % (CPUS + 1);
	txn.evict = byte(agent) % THREADS;
	txn.id = gate.cpus[txn.cpu].last_txn + 1;
	txn.barrier = thread ? thread->barrier : 0;
	txn.slice_ns = byte(agent);
	if (byte(agent) == 255)
		take(agent, &txn, sizeof(txn));
	return txn;
}

static bool read_staged(struct gate *gate, u32 cpu, u64 after, struct lakeml_txn *txn)
{
	*txn = any_txn();
	return byte(agent) & 1 && txn->id > after;
}

static void send(struct gate *gate, u32 cpu, struct lakeml_message *message, u32 words)
{
	assert((cpu < CPUS || message->call == LAKEML_MSG_OUTCOME) && words <= LAKEML_WORDS);
}

static void run(struct gate *gate, struct gate_thread *thread)
{
	assert(thread->cpu < CPUS && gate->cpus[thread->cpu].running == thread);
}

static bool is_alive(u32 id)
{
	return id & 1;
}

static void step(u8 choice, u32 id)
{
	static struct lakeml_message messages[LAKEML_WAVE_CPUS + LAKEML_WAVE_THREADS];
	struct gate_thread *thread = gate_find(&gate, id);
	bool runs = thread && thread->state == GATE_RUNNING;
	struct lakeml_txn txns[3];

	if (choice == 0)
		thread ? gate_leave(&gate, thread) : (void)gate_join(&gate, id);
	else if (choice == 1 && gate.is_closed && (runs || (thread && thread->state == GATE_AWAY)))
		gate_arrive(&gate, thread, runs ? LAKEML_MSG_YIELDED + id % 2 : LAKEML_MSG_WOKE);
	else if (choice == 2 && runs)
		gate_block(&gate, thread);
	else if (choice == 3 && runs)
		gate_expire(&gate, thread);
	else if (choice == 4 && thread)
		gate_tag(&gate, thread, (u64[LAKEML_WAVE_TAGS]){ id });
	else if (choice == 5)
		gate_set_cpu(&gate, id % CPUS, id > CPUS);
	else if (choice == 6)
		gate_set_closed(&gate, id > 1);
	else if (choice == 7)
		assert(gate_snapshot(&gate, messages) <= CPUS + THREADS);
	for (u32 i = 0; choice >= 8 && i <= id % 3; i++)
		txns[i] = any_txn();
	if (choice >= 8)
		gate_commit(&gate, txns, 1 + id % 3);
}

static void fuzz(struct input *input)
{
	static const struct gate_host host = { send, read_staged, run, run, is_alive };
	static u64 outcomes[LAKEML_TXN_OUTCOMES];

	agent = input;
	gate = (struct gate){ .host = &host, .outcomes = outcomes };
	for (u32 cpu = 0; cpu < CPUS; cpu++)
		gate_set_cpu(&gate, cpu, true);
	gate_set_closed(&gate, true);
	for (gate.now = 1; input->size; gate.now++) {
		u8 choice = byte(input);
		u32 waiting = 0;

		step(choice % 10, 1 + choice / 10 % THREADS);
		gate_overdue(&gate, 5, 50);
		for (struct gate_thread *thread = gate.threads; thread < gate.threads + gate.places; thread++) {
			assert((thread->state == GATE_RUNNING) == (gate.cpus[thread->cpu].running == thread));
			assert((thread->state == GATE_NEXT) == (gate.cpus[thread->cpu].next == thread));
			waiting += thread->state == GATE_WAITING;
		}
		assert(waiting == gate.waiting);
	}
}

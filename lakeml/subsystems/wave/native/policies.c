/* The policies that come with lakeml. Each uses only what a policy of a user's can. */
#include "scheduler.h"

/* So that batch threads take turns. */
#define BATCH_SLICE_NS 5000000
#define LONGEST_NS 1e12
/* The features are op, size and count. */
#define COUNT_FEATURE 2

static void fifo(void *state, struct lakeml_thread *thread)
{
}

/* Kaffes et al., NSDI 2019: a thread whose slice is over goes to the back. */
static void shinjuku(void *state, struct lakeml_thread *thread)
{
	thread->slice_ns = ((struct policy_settings *)state)->slice_ns;
}

/* A queue for each power of ten from 10 µs, and the last for threads without an SLO. */
static void by_slo(void *state, struct lakeml_thread *thread)
{
	shinjuku(state, thread);
	for (uint64_t limit = 10000; thread->queue < LAKEML_BATCH_QUEUE - 1; limit *= 10, thread->queue++)
		if (thread->slo_ns && thread->slo_ns <= limit)
			break;
}

/* The head that has waited for the largest share of its SLO. */
static uint32_t most_urgent(void *state, struct lakeml_thread *const *heads, uint64_t now_ns)
{
	uint32_t chosen = 0;
	double most = -1;

	for (uint32_t queue = 0; queue < LAKEML_BATCH_QUEUE; queue++) {
		const struct lakeml_thread *head = heads[queue];
		double share = head ? (double)(now_ns - head->since_ns) / (head->slo_ns ?: 1000000000) : -1;

		if (share > most) {
			most = share;
			chosen = queue;
		}
	}
	return chosen;
}

/* Ousterhout et al., NSDI 2019: threads without an SLO get the cycles that are left. */
static void shenango(void *state, struct lakeml_thread *thread)
{
	shinjuku(state, thread);
	if (!thread->slo_ns) {
		thread->queue = LAKEML_BATCH_QUEUE;
		thread->slice_ns = BATCH_SLICE_NS;
	}
}

static double model_ns(const struct policy_settings *settings, const struct lakeml_thread *thread)
{
	bool (*infer)(void *, const int64_t *, size_t, int64_t *, void *) = (void *)settings->infer;
	int64_t row[LAKEML_WAVE_TAGS], answer[2];

	for (uint32_t i = 0; i < settings->inputs; i++) {
		uint64_t value = settings->feature[i] ? thread->features[settings->feature[i] - 1] : thread->slo_ns;

		if (__builtin_mul_overflow(value, settings->scale[i], &row[i]))
			row[i] = INT64_MAX;
	}
	infer((void *)settings->engine, row, 1, answer, settings->scratch);
	/* A request on which the model abstains must not jump the queue. */
	return answer[0] == INT64_MIN ? LONGEST_NS : answer[0] * settings->ns_a_unit;
}

static uint64_t predict_ns(const struct policy_settings *settings, const struct lakeml_thread *thread)
{
	double ns = settings->infer ? model_ns(settings, thread) :
				      settings->base_ns + settings->ns_a_key * thread->features[COUNT_FEATURE];

	return ns < 0 ? 0 : ns > LONGEST_NS ? LONGEST_NS : ns;
}

/*
 * Whichever would finish first, had it started when it began to wait, so none waits for ever. One
 * that has outrun its prediction is expected to need as long again as it has overrun.
 */
static void learned(void *state, struct lakeml_thread *thread)
{
	shinjuku(state, thread);
	if (thread->why != LAKEML_MSG_PREEMPTED || !thread->note)
		thread->note = predict_ns(state, thread);
	thread->key += thread->note > thread->ran_ns ? thread->note - thread->ran_ns : thread->ran_ns - thread->note;
}

const struct lakeml_policy policy_fifo = { fifo }, policy_shinjuku = { shinjuku },
			   policy_multi_queue = { by_slo, most_urgent }, policy_shenango = { shenango },
			   policy_learned = { learned };

/* Earliest deadline first: `lakeml agent NAME --policy deadline.c`. */
#include <lakeml_agent.h>

static void place(void *state, struct lakeml_thread *thread)
{
	thread->key = thread->since_ns + thread->slo_ns;
	thread->slice_ns = 30000;
}

struct lakeml_policy policy = { place };

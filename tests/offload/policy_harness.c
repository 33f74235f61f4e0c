/* The policy alone, on a clock that the test moves. */
#include "chooser.c"

struct lakeml_worker_info lakeml_link;
u64 lakeml_link_epoch = 1;
u32 usage, lakeml_link_overdue;
static u64 now;
static struct lakeml_chooser chooser;

struct timed {
	struct lakeml_work work;
	u64 engine_ns;
	s64 worker_ns;	/* or an errno */
};

u64 lakeml_clock_ns(void) { return now; }
void lakeml_link_look(void) {}
u32 lakeml_usage(void) { return usage; }
void lakeml_usage_set(u32 millionths) { usage = millionths; }

static int engine(struct lakeml_work *work)
{
	now += ((struct timed *)work)->engine_ns;
	return 0;
}

static int worker(struct lakeml_work *work, u32 timeout_us)
{
	s64 ns = ((struct timed *)work)->worker_ns;

	now += ns < 0 ? 0 : ns;
	return ns < 0 ? ns : 0;
}

/* With no time for the engine, the kernel cannot do it. */
int run(u32 count, int engine_ns, int worker_ns, int model)
{
	struct timed timed = { { count, model, engine_ns ? engine : NULL, worker }, engine_ns, worker_ns };

	return lakeml_chooser_run(&chooser, &timed.work);
}

int set(const struct lakeml_settings *settings) { return !lakeml_chooser_set(&chooser, settings); }
int threshold(void) { return chooser.info.threshold; }

int outcome(int with_model, int without)
{
	bool used = chooser.info.uses_model;

	lakeml_chooser_outcome(&chooser, used, used ? with_model : without);
	return used;
}

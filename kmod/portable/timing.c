// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "gather.h"
#include "paths.h"
#include "table.h"
#include "timing.h"

/* Nothing reschedules inside a sample, so this bounds it to a second or so. */
#define MAX_SAMPLE_COST	(1ULL << 30)
/* After other work, a core can take a millisecond or two to reach its speed. */
#define WARM_NS		3000000
#define WARM_ROWS	32
#define MAX_SAMPLE_ROWS	65536
#define MAX_EVICT_KIB	(512 << 10)

struct subject {
	struct lakeml_timing job;
	const s64 *rows;
	struct lakeml_wide_net wide;
	enum lakeml_path path;
	size_t answer;		/* values for each row; the first is the decision */
	s64 *answers;
	void *scratch;
	u8 *evict;
	/* For a decision, in one allocation: a node for the argument and for each field, and then the other three. */
	struct lakeml_node *nodes;
	struct lakeml_source *sources;
	s64 *values, *row;
	struct lakeml_engine engine;
};

static __always_inline s64 read_field(const struct lakeml_node *node, s64 address, void *record)
{
	return node->op == LAKEML_OP_ARG ? (s64)(size_t)record : lakeml_read_memory(address, node->size);
}

/* Do what a hook on a function does, if the function's argument points to a struct with a field for each input. */
static noinline u32 decide(struct subject *s, const s64 *record, s64 *answer)
{
	u32 i;

	lakeml_engine_prefetch(&s->engine);
	for (i = 0; i <= s->job.inputs; i++)
		s->values[i] = lakeml_node_value(&s->nodes[i], s->values, (void *)record, read_field);
	if (lakeml_gather(&s->engine.net, s->sources, s->values, s->row) & LAKEML_LACKS_INPUT)
		return 0;
	return lakeml_engine_run(&s->engine, s->row, 1, answer, s->scratch);
}

static bool prepare_fields(struct subject *s)
{
	const struct lakeml_net *net = &s->engine.net;
	u32 nodes = 1 + net->inputs, i;

	s->nodes = lakeml_alloc(nodes * (sizeof(*s->nodes) + sizeof(*s->sources) + 2 * sizeof(s64)));
	if (!s->nodes)
		return false;
	s->sources = (void *)(s->nodes + nodes);
	s->values = (void *)(s->sources + nodes);
	s->row = s->values + nodes;
	s->nodes[0].op = LAKEML_OP_ARG;
	for (i = 0; i < net->inputs; i++) {
		s->nodes[1 + i] = (struct lakeml_node){ .op = LAKEML_OP_LOAD, .size = sizeof(s64), .imm = i * sizeof(s64) };
		s->sources[i] = lakeml_source_of(&net->input[i], 1 + i, net->input[i].decimals);
	}
	return true;
}

static void call(struct subject *s, size_t first, size_t count)
{
	const s64 *rows = s->rows + first * s->job.inputs;
	size_t r;

	if (s->job.subject == LAKEML_SUBJECT_ENGINE) {
		bool vector = lakeml_engine_infer(&s->engine, rows, count, s->answers, s->scratch);

		s->path = vector ? s->engine.vector.path : LAKEML_PATH_SCALAR;
	} else if (s->job.subject == LAKEML_SUBJECT_INT64) {
		for (r = 0; r < count; r++)
			s->answers[r] = lakeml_wide_decide(&s->wide, rows + r * s->job.inputs, s->scratch);
	} else if (s->job.subject == LAKEML_SUBJECT_DECISION) {
		for (r = 0; r < count; r++) {
			u32 flags = decide(s, rows + r * s->job.inputs, s->answers + r * s->answer);

			s->path = flags & LAKEML_RAN_VECTOR ? s->engine.vector.path : LAKEML_PATH_SCALAR;
		}
#ifdef __x86_64__
	} else if (s->job.subject == LAKEML_SUBJECT_PEAK && lakeml_fpu_begin()) {
		s->answers[0] = LAKEML_ON_PATH(s->path, peak, first);
		lakeml_fpu_end();
#endif
	}
}

static u64 sample(struct subject *s, size_t *next)
{
	size_t first = *next, at;
	u64 start;
	u32 i;

	for (at = 0; at < (size_t)s->job.evict_kib << 10; at += 64)
		((volatile u8 *)s->evict)[at]++;
	start = lakeml_clock_ns();
	for (i = 0; i < s->job.calls; i++) {
		size_t zero = 0;

		if (first + s->job.batch > s->job.rows)
			first = 0;
		call(s, first, s->job.batch);
		/* The next call waits for this decision, as it would in a kernel: no overlap. */
		__asm__("" : "+r"(zero));
		first += s->job.batch + (s->answers[0] & zero);
	}
	*next = first;
	return lakeml_clock_ns() - start;
}

static int prepare(struct subject *s, const void *model, size_t size, const char **why)
{
	const struct lakeml_timing *job = &s->job;
	size_t scratch = 0;
	u64 cost = 1;
	int err;

	s->answer = 1;
	s->path = LAKEML_PATH_SCALAR;
	if (job->subject == LAKEML_SUBJECT_ENGINE || job->subject == LAKEML_SUBJECT_DECISION) {
		err = lakeml_engine_init(&s->engine, model, size, job->path, LAKEML_MAX_COST, why);
		if (err)
			return err;
		*why = "the rows do not fit the model";
		if (s->engine.net.inputs != job->inputs)
			return -EINVAL;
		s->answer += s->engine.net.outputs;
		scratch = lakeml_engine_scratch(&s->engine, job->batch);
		cost = s->engine.net.cost;
	} else if (job->subject == LAKEML_SUBJECT_INT64) {
		*why = "the baseline's model is inconsistent";
		if (!lakeml_wide_parse(&s->wide, job->inputs, model, size))
			return -EINVAL;
		scratch = 2 * s->wide.width * sizeof(s64);
		cost = s->wide.cost;
	} else if (job->subject == LAKEML_SUBJECT_PEAK) {
		*why = "this CPU does not have that path";
		if (job->path < LAKEML_PATH_AVX2 || job->path > LAKEML_PATH_VNNI ||
		    !lakeml_cpu_has(job->path))
			return -EOPNOTSUPP;
		s->path = job->path;
		cost = LAKEML_PEAK_COST;
	}
	*why = "one sample would take too long";
	if (cost * job->calls * job->batch > MAX_SAMPLE_COST)
		return -E2BIG;

	*why = "there is not enough memory to time the model";
	if (job->subject == LAKEML_SUBJECT_DECISION && !prepare_fields(s))
		return -ENOMEM;
	s->answers = lakeml_alloc(job->batch * s->answer * sizeof(s64));
	s->scratch = lakeml_alloc(scratch + 1);
	s->evict = lakeml_alloc(((size_t)job->evict_kib << 10) + 1);
	return s->answers && s->scratch && s->evict ? 0 : -ENOMEM;
}

/* The warm-up takes the path of the samples, on few rows, so that no branch predictor meets the rest. */
static int measure(struct subject *s, s64 *times, s64 *decisions)
{
	u64 warm = lakeml_clock_ns() + WARM_NS;
	size_t first, count, next = 0, i;

	while (s->job.samples && lakeml_clock_ns() < warm) {
		count = lakeml_min(s->job.batch, WARM_ROWS);
		call(s, s->job.rows - count, count);
		lakeml_relax();
	}
	for (i = 0; i < s->job.samples; i++) {
		times[i] = sample(s, &next);
		if (!lakeml_relax())
			return -EINTR;
	}
	for (first = 0; first < s->job.rows && !s->job.samples; first += count) {
		count = lakeml_min(s->job.batch, s->job.rows - first);
		call(s, first, count);
		for (i = 0; i < count; i++)
			decisions[first + i] = s->answers[i * s->answer];
		if (!lakeml_relax())
			return -EINTR;
	}
	return s->path;
}

int lakeml_time(const struct lakeml_timing *job, size_t size, s64 *out, size_t out_size,
		const char **why)
{
	struct subject *s;
	u64 before;
	int result;

	*why = "the timing job is inconsistent";
	if (size < sizeof(*job) || job->subject > LAKEML_SUBJECT_DECISION ||
	    job->inputs > LAKEML_MAX_WIDTH || !job->batch || job->batch > job->rows || !job->calls ||
	    (u64)job->batch * job->calls > MAX_SAMPLE_ROWS || job->evict_kib > MAX_EVICT_KIB ||
	    out_size != ((u64)job->samples + job->rows) * sizeof(s64))
		return -EINVAL;
	before = sizeof(*job) + (u64)job->rows * job->inputs * sizeof(s64);
	if (size < before)
		return -EINVAL;

	*why = "there is not enough memory to time the model";
	s = lakeml_alloc(sizeof(*s));
	if (!s)
		return -ENOMEM;
	s->job = *job;
	s->rows = (const s64 *)(job + 1);
	result = prepare(s, (const u8 *)job + before, size - before, why);
	if (!result) {
		*why = "the timing was interrupted";
		result = measure(s, out, out + job->samples);
	}
	lakeml_free(s->nodes);
	lakeml_free(s->evict);
	lakeml_free(s->scratch);
	lakeml_free(s->answers);
	lakeml_engine_destroy(&s->engine);
	lakeml_free(s);
	return result;
}

/* A model's image is refused, or gives the same answers on every path. */
#include "fuzz.h"

#include "engine.h"

/* Eight rows go through a tree side by side, and one is left over. */
#define ROWS 9

/* No method of running a forest differs from a plain walk. */
static void check_forest(const struct lakeml_net *net, const s64 *rows, const s64 *answers)
{
	s64 *scores = malloc(net->outputs * sizeof(s64));

	for (size_t r = 0; r < ROWS; r++) {
		lakeml_forest_scores(net, rows + r * net->inputs, scores);
		assert(!memcmp(scores, answers + r * (1 + net->outputs) + 1, net->outputs * sizeof(s64)));
	}
	free(scores);
}

static void fuzz(struct input *input)
{
	s64 *first = NULL;

	for (u32 path = LAKEML_PATH_SCALAR; path <= LAKEML_PATH_VNNI; path++) {
		struct lakeml_engine engine;
		const char *why;
		int err = lakeml_engine_init(&engine, input->data, input->size, path, 1 << 16, &why);

		/* That would be a path that failed its self-test. */
		assert(err != -EIO);
		if (!err) {
			size_t count = ROWS * engine.net.inputs, out = ROWS * (1 + engine.net.outputs) * sizeof(s64);
			s64 *rows = malloc(count * sizeof(s64)), *answers = malloc(out);
			void *scratch = malloc(lakeml_engine_scratch(&engine, ROWS));

			for (size_t i = 0; i < count; i++)
				rows[i] = i % 7 == 5 ? LAKEML_MISSING :
					  (s64)((i + input->size) * 0x9e3779b97f4a7c15) >> i * 7 % 64;
			/* The first row is in range, and runs once more by itself: both take ways of their own. */
			for (size_t i = 0; i < engine.net.inputs; i++)
				rows[i] = lakeml_clamp(rows[i], engine.net.input[i].low, engine.net.input[i].high);
			lakeml_engine_infer(&engine, rows, ROWS, answers, scratch);
			lakeml_engine_infer(&engine, rows, 1, answers, scratch);
			if (engine.net.trees.forest)
				check_forest(&engine.net, rows, answers);
			first = first ?: memcpy(malloc(out), answers, out);
			assert(!memcmp(first, answers, out));
			free(rows);
			free(answers);
			free(scratch);
		}
		lakeml_engine_destroy(&engine);
	}
	free(first);
}

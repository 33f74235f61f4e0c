/*
 * Runs the engine on its own, for builds that Python cannot load. From stdin: the sizes of an
 * image and of its rows, then both. To stdout: for each path that there is, its number and its
 * answers; or, on stderr, why the image was refused. Every buffer has its exact size, so that a
 * sanitizer sees the first byte past it. If FAIL_ALLOCATIONS is set, each model is first loaded
 * once for each of its allocations, with that allocation failing.
 */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine.h"

static int sections, inside, allocations_until_failure, blocks_held;

/* The linker sends the engine's calls to the __wrap_ functions. The __real_ ones are those of user.c. */
void *__real_lakeml_alloc(size_t size);
void __real_lakeml_free(void *memory);

void *__wrap_lakeml_alloc(size_t size)
{
	if (allocations_until_failure && !--allocations_until_failure)
		return NULL;
	blocks_held++;
	return __real_lakeml_alloc(size);
}

void __wrap_lakeml_free(void *memory)
{
	blocks_held -= memory != NULL;
	__real_lakeml_free(memory);
}

#ifdef __x86_64__
/* The 512-bit paths are built from halves.h here. */
bool lakeml_cpu_has(enum lakeml_path path)
{
	return path == LAKEML_PATH_SCALAR || __builtin_cpu_supports("avx2");
}
#endif

bool lakeml_fpu_begin(void)
{
	assert(!inside);
	if (getenv("NO_FPU"))
		return false;
	sections++;
	inside = true;
	return true;
}

void lakeml_fpu_end(void)
{
	assert(inside);
	inside = false;
}

static void *take(size_t size)
{
	void *data = malloc(size);
	size_t got = fread(data, 1, size, stdin);

	assert(got == size);
	return data;
}

/* A single row takes a way of its own. */
static void check_last_row(const struct lakeml_engine *engine, const s64 *row, const void *expected, size_t size)
{
	void *scratch = malloc(lakeml_engine_scratch(engine, 1)), *answer = malloc(size);

	lakeml_engine_infer(engine, row, 1, answer, scratch);
	assert(!inside && !memcmp(answer, expected, size));
	free(scratch);
	free(answer);
}

static void run(const struct lakeml_engine *engine, s64 path, const s64 *rows, size_t size)
{
	size_t count = size / sizeof(s64) / engine->net.inputs;
	size_t out = count * (1 + engine->net.outputs) * sizeof(s64);
	void *scratch = malloc(lakeml_engine_scratch(engine, count)), *answers = malloc(out);

	sections = 0;
	lakeml_engine_infer(engine, rows, count, answers, scratch);
	assert(!inside);
	fwrite((s64[]) { path, sections }, sizeof(s64), 2, stdout);
	fwrite(answers, 1, out, stdout);
	if (count)
		check_last_row(engine, rows + (count - 1) * engine->net.inputs, answers + out - out / count, out / count);
	free(scratch);
	free(answers);
}

static void fail_each_allocation(const void *image, size_t size, u32 path)
{
	struct lakeml_engine engine;
	const char *why;

	for (int nth = 1; !allocations_until_failure; nth++) {
		int err;

		allocations_until_failure = nth;
		err = lakeml_engine_init(&engine, image, size, path, LAKEML_MAX_COST, &why);
		if (!allocations_until_failure) {
			assert(err == -ENOMEM);
			fprintf(stderr, "%s\n", why);
		}
		lakeml_engine_destroy(&engine);
		assert(!blocks_held);
	}
	allocations_until_failure = 0;
}

int main(void)
{
	u64 sizes[2];

	while (fread(sizes, sizeof(sizes), 1, stdin)) {
		void *image = take(sizes[0]), *rows = take(sizes[1]);
		struct lakeml_engine engine;
		const char *why;

		for (u32 path = LAKEML_PATH_BEST; path <= LAKEML_PATH_VNNI; path++) {
			int err;

			if (getenv("FAIL_ALLOCATIONS"))
				fail_each_allocation(image, sizes[0], path);
			err = lakeml_engine_init(&engine, image, sizes[0], path, LAKEML_MAX_COST, &why);
			if (!err)
				run(&engine, path, rows, sizes[1]);
			else if (err != -EOPNOTSUPP)
				fprintf(stderr, "refused: %s\n", why);
			lakeml_engine_destroy(&engine);
		}
		free(image);
		free(rows);
	}
	return 0;
}

/* For each row, its id and its L1 distance to the query. */
#define WIDTH 255

struct row {
	int64_t id;
	int64_t values[WIDTH];
};

SBPF_CONSTANT int64_t query[WIDTH];

ssize_t compute(void *output, void *input, size_t length)
{
	const struct row *rows = input;
	size_t count = length / sizeof(*rows);
	int64_t *out = output;

	for (size_t i = 0; i < count; i++) {
		int64_t distance = 0;

		for (size_t j = 0; j < WIDTH; j++) {
			int64_t gap = rows[i].values[j] - query[j];

			distance += gap < 0 ? -gap : gap;
		}
		out[2 * i] = rows[i].id;
		out[2 * i + 1] = distance;
	}
	return count * 2 * sizeof(*out);
}

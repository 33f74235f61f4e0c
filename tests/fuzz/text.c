/* The importers' scanners keep to the room that their headers ask for. */
#include "fuzz.h"

#include "blkparse.h"
#include "lines.h"
#include "scan.h"

#define CAPACITY 4096

static void cells(const char *text, size_t size, uint8_t choice)
{
	int64_t width = 1 + choice / 5 % 4, count = 0, lines;
	int32_t *offsets = malloc((size + 1) * sizeof(*offsets));
	char *bytes = malloc(size);
	_Bool *odd = malloc(size);

	lines = lakeml_scan_split(text, size, ",;\t| "[choice % 5], width, "time", choice / 128, bytes, offsets, odd);
	while (lines--)
		count += odd[lines] ? 0 : width;
	int64_t *values = malloc(count * sizeof(*values));

	lakeml_scan_numbers(bytes, offsets, 1, count, choice & 32 ? 1000000000 : 1, choice & 64, values, odd);
	free(values);
	free(offsets);
	free(bytes);
	free(odd);
}

static void fuzz(struct input *input)
{
	static struct lakeml_blk_row rows[CAPACITY];
	int64_t buckets[8] = { 0 };
	struct lakeml_blk_window window = { rows, buckets, CAPACITY, 8, 1, 1 };
	uint8_t choice = byte(input);
	size_t size = input->size % CAPACITY + 1, lines = 0, other_count = 0;
	char *text = malloc(size);

	take(input, text, size - 1);
	text[size - 1] = '\n';
	for (size_t i = 0; i < size; i++)
		lines += text[i] == '\n';
	struct lakeml_access *accesses = malloc(2 * lines * sizeof(*accesses));
	int64_t *others = malloc(lines * sizeof(*others));

	cells(text, size, choice);
	lakeml_blk_parse(&window, text, size, others);
	lakeml_memory_parse(choice % (LAKEML_LACKEY + 1), text, size, accesses, others, &other_count);
	free(text);
	free(accesses);
	free(others);
}

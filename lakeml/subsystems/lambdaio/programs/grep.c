/* For each row, the first offset of the pattern, or -1. */
#define ROW 4096
#define ONES 0x0101010101010101

SBPF_CONSTANT char pattern[256];	/* ends at its first zero */

typedef uint64_t __attribute__((may_alias)) word;

static bool matches(const char *text, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (text[i] != pattern[i])
			return false;
	return true;
}

/* Eight places at a time, by the pattern's first and last bytes, as memmem() would. */
static int64_t find(const char *row, size_t size)
{
	uint64_t first = ONES * (uint8_t)pattern[0], last = ONES * (uint8_t)pattern[size - 1];
	size_t places = ROW - size + 1, at = 0;

	while (at < places) {
		for (; at + 8 <= places; at += 8) {
			uint64_t differs = (*(word *)(row + at) ^ first) | (*(word *)(row + at + size - 1) ^ last);

			if ((differs - ONES) & ~differs & (ONES << 7))
				break;
		}
		for (size_t end = at + 8 < places ? at + 8 : places; at < end; at++)
			if (matches(row + at, size))
				return at;
	}
	return -1;
}

ssize_t compute(void *output, void *input, size_t length)
{
	size_t count = length / ROW, size = 0;
	int64_t *offsets = output;

	while (size < sizeof(pattern) && pattern[size])
		size++;
	for (size_t i = 0; i < count; i++)
		offsets[i] = size ? find((const char *)input + i * ROW, size) : 0;
	return count * sizeof(*offsets);
}

/* Expands pairs of a count and a byte. */
ssize_t compute(void *output, void *input, size_t length)
{
	const uint8_t *pairs = input;
	uint8_t *out = output;

	for (size_t i = 0; i + 1 < length; i += 2) {
		size_t count = pairs[i];
		uint8_t byte = pairs[i + 1];

		for (size_t j = 0; j < count; j++)
			out[j] = byte;
		out += count;
	}
	return out - (uint8_t *)output;
}

/* The largest, the smallest and the wrapping sum of an array of VALUE. */
ssize_t compute(void *output, void *input, size_t length)
{
	const VALUE *values = input;
	size_t count = length / sizeof(VALUE);
	VALUE *stats = output, most, least;
	SUM sum = 0;

	if (!count)
		return 0;
	most = least = values[0];
	for (size_t i = 0; i < count; i++) {
		if (values[i] > most)
			most = values[i];
		if (values[i] < least)
			least = values[i];
		sum += values[i];
	}
	stats[0] = most;
	stats[1] = least;
	stats[2] = sum;
	return 3 * sizeof(VALUE);
}

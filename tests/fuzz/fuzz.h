/* For libFuzzer's targets. Every buffer has its exact size, so that a sanitizer sees the first byte past it. */
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct input {
	const uint8_t *data;
	size_t size;
};

/* Zeros, once the input has run out. */
static inline void take(struct input *input, void *to, size_t size)
{
	size_t some = size < input->size ? size : input->size;

	memcpy(memset(to, 0, size), input->data, some);
	input->data += some;
	input->size -= some;
}

static inline uint8_t byte(struct input *input)
{
	uint8_t value;

	take(input, &value, 1);
	return value;
}

static void fuzz(struct input *input);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	fuzz(&(struct input){ data, size });
	return 0;
}

/* The ordinary lines and numbers of a text table. Python reads the others, and explains faults. */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "scan.h"

#define MAX_DIGITS 19 /* as many as always fit 64 bits without a sign */

static inline bool is_blank(char c)
{
	return c == ' ' || c == '\t';
}

static bool starts_no_row(const char *cell, int64_t size, const char *heading)
{
	int64_t marks = 0;

	while (marks < size && strchr("-;,| \t", cell[marks]))
		marks++;
	return marks == size || *cell == '#' ||
	       (*cell == *heading && strlen(heading) == (size_t)size && !memcmp(heading, cell, size));
}

/* Adds the cells of the line from at to its LF at end, after the string that ends at *offsets. */
static bool split_line(const char *at, const char *end, char separator, int64_t width,
		       const char *heading, char *bytes, int32_t *offsets)
{
	const char other = separator == ' ' ? '\t' : separator;
	int64_t count = 0;

	for (; at <= end; at++, count++) {
		char *cell = bytes + offsets[count < width ? count : width], *out = cell;
		const char *start = at;
		int quotes = 0, bits = 0;

		while (is_blank(*at) && (separator == ' ' || *at != separator))
			at++;
		if (separator == ' ' && at == end)
			break;
		for (; at < end && *at != separator && *at != other; at++) {
			quotes += *at == '"';
			bits |= *out++ = *at;
		}
		while (out > cell && is_blank(out[-1]))
			out--;
		if (quotes) {
			if (quotes != 2 || *start != '"' || at[-1] != '"' || is_blank(cell[1]) ||
			    is_blank(out[-2]))
				return false;
			out -= 2;
			memmove(cell, cell + 1, out - cell);
		}
		if (bits & 0x80 || (!count && starts_no_row(cell, out - cell, heading)))
			return false;
		if (count < width)
			offsets[count + 1] = out - bytes;
		else if (out > cell)
			return false;
	}
	return count >= width;
}

int64_t lakeml_scan_split(const char *text, int64_t size, char separator, int64_t width,
			  const char *heading, int64_t skip, char *bytes, int32_t *offsets,
			  bool *odd)
{
	const char *stop = text + size, *end;
	int64_t line = 0;

	*offsets = 0;
	for (; (end = memchr(text, '\n', stop - text)); line++, text = end + 1) {
		odd[line] = line < skip ||
			    !split_line(text, end, separator, width, heading, bytes, offsets);
		offsets += odd[line] ? 0 : width;
	}
	return line;
}

static inline bool number(const char *at, const char *end, uint64_t factor, bool rounded,
			  int64_t *value)
{
	const bool negative = at < end && *at == '-';
	uint64_t sum = 0, divisor = 1;
	bool point = false;
	int digits = 0;

	for (at += negative; at < end; at++) {
		if (*at == '.' && !point) {
			point = true;
			continue;
		}
		if (*at < '0' || *at > '9' || ++digits > MAX_DIGITS)
			return false;
		sum = sum * 10 + (*at - '0');
		if (point && factor % 10)
			divisor *= 10;
		else if (point)
			factor /= 10;
	}
	if (!digits || __builtin_mul_overflow(sum, factor, &sum))
		return false;
	if (divisor > 1) {
		uint64_t left = sum % divisor;

		if (left && !rounded)
			return false;
		sum = sum / divisor + (left >= divisor / 2);
	}
	if (sum > INT64_MAX)
		return false;
	*value = negative ? -(int64_t)sum : (int64_t)sum;
	return true;
}

void lakeml_scan_numbers(const char *bytes, const int32_t *offsets, int64_t step, int64_t count,
			 int64_t factor, bool rounded, int64_t *values, bool *good)
{
	for (int64_t i = 0; i < count; i++) {
		const int32_t *cell = offsets + i * step;

		values[i] = 0;
		good[i] = number(bytes + cell[0], bytes + cell[1], factor, rounded, &values[i]);
	}
}

/* Reads blkparse's default text, and pairs each issue (D) with its completion (C). */
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "blkparse.h"

#define SECOND 1000000000LL
/* The block layer's default timeout: past it, a request's completion was probably not traced. */
#define TIMEOUT (30 * SECOND)
#define MAX_STEPS 4096

/* Each of these moves past what it reads, and none moves past LF. */
static inline void blanks(const char **at)
{
	while (**at == ' ' || **at == '\t')
		++*at;
}

static inline bool mark(const char **at, char wanted)
{
	if (**at != wanted)
		return false;
	++*at;
	return true;
}

static inline int digits(const char **at, int64_t *value)
{
	const char *start = *at;
	uint64_t sum = 0;

	for (; **at >= '0' && **at <= '9'; ++*at)
		sum = sum * 10 + (**at - '0');
	*value = sum;
	return *at - start > 18 ? 0 : *at - start;
}

static inline bool number(const char **at, int64_t *value)
{
	blanks(at);
	return digits(at, value);
}

/* A word, as the set of its letters in either case. */
#define LETTER(c) (1u << ((c) & 31))
static inline uint32_t letters(const char **at)
{
	uint32_t set = 0;

	for (blanks(at); (**at | 32) >= 'a' && (**at | 32) <= 'z'; ++*at)
		set |= LETTER(**at);
	return set;
}

static inline bool seconds(const char **at, int64_t *ns)
{
	int64_t whole, part;
	int places;

	if (!number(at, &whole) || whole >= INT64_MAX / SECOND || !mark(at, '.'))
		return false;
	places = digits(at, &part);
	if (!places || places > 9)
		return false;
	for (; places < 9; places++)
		part *= 10;
	*ns = whole * SECOND + part;
	return true;
}

static int64_t *bucket(struct lakeml_blk_window *window, const struct lakeml_blk_row *row)
{
	uint64_t hash = ((uint64_t)row->offset + row->device) * 0x9e3779b97f4a7c15;

	return &window->buckets[(hash >> 32) & (window->bucket_count - 1)];
}

/* Closes the oldest open request that is like this event, and returns it. */
static struct lakeml_blk_row *close_like(struct lakeml_blk_window *window,
					 const struct lakeml_blk_row *event)
{
	int64_t *link = bucket(window, event), *found = NULL;
	struct lakeml_blk_row *row;

	for (int step = 0; *link >= window->oldest && step < MAX_STEPS; step++) {
		row = &window->rows[*link & (window->capacity - 1)];
		if (row->offset == event->offset && row->device == event->device &&
		    row->size == event->size && row->is_read == event->is_read &&
		    row->submit <= event->submit) {
			if (found && event->submit - row->submit > TIMEOUT)
				break;
			found = link;
		}
		link = &row->earlier;
	}
	if (!found)
		return NULL;
	row = &window->rows[*found & (window->capacity - 1)];
	*found = row->earlier;
	return row;
}

static bool parse_line(struct lakeml_blk_window *window, const char *at, const char *end)
{
	struct lakeml_blk_row event = { .latency = INT64_MIN }, *row;
	int64_t major, minor, unused, sector = 0, count = 0;
	uint32_t action, rwbs;

	/* Device, CPU, sequence number, time and process. */
	if (!number(&at, &major) || !mark(&at, ',') || !number(&at, &minor) ||
	    (major | minor) >> 31 || !number(&at, &unused) || !number(&at, &unused) ||
	    !seconds(&at, &event.submit) || !number(&at, &unused))
		return false;
	action = letters(&at);
	rwbs = letters(&at);
	if (!rwbs)
		return false;
	if (action != LETTER('D') && action != LETTER('C') && action != LETTER('R'))
		return true;

	/* A flush or a SCSI command has no "sector + count". A line that was cut has no "]". */
	if (number(&at, &sector)) {
		blanks(&at);
		if (mark(&at, '+') && !number(&at, &count))
			return false;
		blanks(&at);
	}
	while (end[-1] == ' ' || end[-1] == '\t')
		end--;
	if ((*at != '[' && *at != '(') || end[-1] != ']' || (sector | count) > INT64_MAX / 512)
		return false;
	if (!count || !(rwbs & (LETTER('R') | LETTER('W'))) || rwbs & LETTER('D'))
		return true;

	event.device = major << 32 | minor;
	event.offset = sector * 512;
	event.size = count * 512;
	event.is_read = !(rwbs & LETTER('W'));
	if (action == LETTER('D')) {
		int64_t *newest = bucket(window, &event);

		event.earlier = *newest;
		*newest = window->next;
		window->rows[window->next++ & (window->capacity - 1)] = event;
	} else if ((row = close_like(window, &event)) && action == LETTER('C')) {
		/* A requeued request (R) stays without a latency: a D of its own follows. */
		row->latency = event.submit - row->submit;
	}
	return true;
}

int64_t lakeml_blk_parse(struct lakeml_blk_window *window, const char *text, int64_t size,
			 int64_t *others)
{
	const char *stop = text + size, *end;
	int64_t count = 0;

	for (int64_t line = 0; (end = memchr(text, '\n', stop - text)); line++, text = end + 1)
		if (!parse_line(window, text, end))
			others[count++] = line;
	return count;
}

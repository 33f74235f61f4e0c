#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bound.h"

/* For each use: whether the best way to be fast in it, and to be slow, was fast in the use before. */
enum { FAST_AFTER_FAST = 1, SLOW_AFTER_FAST = 2 };

static double least(double a, double b)
{
	return a < b ? a : b;
}

static void stay(int64_t *changes, int64_t from, int64_t to)
{
	changes[from]++;
	changes[to]--;
}

/* A dynamic program over one page's uses. Between two, a fast page pays the rent, or leaves and returns. */
static double best_for_page(const struct lakeml_uses *uses, size_t page, const double *rents, size_t epochs,
			    double move, int64_t *changes, uint8_t *ways)
{
	const int64_t *when = uses->epochs, first = uses->starts[page], last = uses->starts[page + 1] - 1;
	double fast = uses->is_new[page] ? 0 : -least(rents[when[first]], move), slow = 0, rest;
	bool is_fast;

	for (int64_t at = first; at <= last; at++) {
		if (at > first) {
			double kept = fast - least(rents[when[at]] - rents[when[at - 1] + 1], 2 * move);
			double promoted = slow - move, demoted = fast - move;

			ways[at] = (kept >= promoted ? FAST_AFTER_FAST : 0) | (demoted > slow ? SLOW_AFTER_FAST : 0);
			fast = kept >= promoted ? kept : promoted;
			slow = demoted > slow ? demoted : slow;
		}
		fast += uses->savings[at] - (rents[when[at] + 1] - rents[when[at]]);
	}
	rest = rents[epochs] - rents[when[last] + 1];
	fast -= least(rest, move);

	/* Follow the best way back, and note the page's stays. */
	is_fast = fast > slow;
	if (is_fast && rest < move)
		stay(changes, when[last] + 1, epochs);
	for (int64_t at = last; at > first; at--) {
		bool was_fast = ways[at] & (is_fast ? FAST_AFTER_FAST : SLOW_AFTER_FAST);
		bool is_kept = was_fast && rents[when[at]] - rents[when[at - 1] + 1] < 2 * move;

		if (is_fast)
			stay(changes, is_kept ? when[at - 1] + 1 : when[at], when[at] + 1);
		is_fast = was_fast;
	}
	if (is_fast)
		stay(changes, !uses->is_new[page] && rents[when[first]] < move ? 0 : when[first], when[first] + 1);
	return fast > slow ? fast : slow;
}

double lakeml_best_saving(const struct lakeml_uses *uses, const double *rents, size_t epochs, double move,
			  int64_t *changes, uint8_t *scratch)
{
	double saving = 0;

	for (size_t page = 0; page < uses->pages; page++)
		saving += best_for_page(uses, page, rents, epochs, move, changes, scratch);
	return saving;
}

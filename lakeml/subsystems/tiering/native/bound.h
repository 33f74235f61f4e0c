/* The best placement of each page by itself, when fast memory has a rent in place of a size. */

/* The epochs in which pages are used, by page and then by time. */
struct lakeml_uses {
	size_t pages;
	const int64_t *starts;		/* where each page's uses start, followed by the end of the last */
	const _Bool *is_new;		/* whether the page's first use here is its first ever */
	const int64_t *epochs;
	const double *savings;		/* of each use, if the page is fast */
};

/*
 * Returns the most that the pages can save, less their moves and their rents. rents[e] is the rent
 * for all epochs before e, and there is one more of them than there are epochs. Each stay in the
 * fast tier adds 1 to changes[] where it starts, and -1 where it has ended. The scratch has a byte
 * for each use.
 */
double lakeml_best_saving(const struct lakeml_uses *uses, const double *rents, size_t epochs, double move,
			  int64_t *changes, uint8_t *scratch);

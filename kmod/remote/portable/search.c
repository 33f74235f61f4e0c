// SPDX-License-Identifier: GPL-2.0 OR MIT
/* k nearest neighbours by squared distance, in the caller or on the worker. Both give the same indices. */
#include "remote.h"

#define BLOCK_WIDTH 32

static bool is_valid(const struct lakeml_search *search)
{
	return search->width && search->width <= LAKEML_MAX_WIDTH && search->k && search->k <= LAKEML_MAX_NEIGHBOURS &&
	       search->k <= search->reference_count && search->reference_count <= LAKEML_MAX_REFERENCES;
}

/* Return the squared distance, or a partial sum once that has reached @bound. */
static u64 distance(const s16 *a, const s16 *b, u32 width, u64 bound)
{
	u64 sum = 0;
	u32 i = 0, end;

	while (i < width && sum < bound) {
		LAKEML_UNROLL
		for (end = lakeml_min(width, i + BLOCK_WIDTH); i < end; i++)
			sum += (s64)(a[i] - b[i]) * (a[i] - b[i]);
	}
	return sum;
}

int lakeml_search_here(const struct lakeml_search *search)
{
	u32 references = search->reference_count, width = search->width, k = search->k, query, reference, at;
	const s16 *rows = search->references;
	u64 best[LAKEML_MAX_NEIGHBOURS];

	if (!is_valid(search))
		return -EINVAL;
	for (query = 0; query < search->count; query++) {
		u32 *nearest = search->nearest + (size_t)query * k;

		memset(best, 0xff, k * sizeof(*best));
		for (reference = 0; reference < references; reference++) {
			u64 squared = distance(search->queries + (size_t)query * width, rows + (size_t)reference * width, width,
					   best[k - 1]);

			if (squared >= best[k - 1])
				continue;
			for (at = k - 1; at && best[at - 1] > squared; at--) {
				best[at] = best[at - 1];
				nearest[at] = nearest[at - 1];
			}
			best[at] = squared;
			nearest[at] = reference;
		}
		if (!lakeml_relax())
			return -EINTR;
	}
	return 0;
}
EXPORT_SYMBOL_GPL(lakeml_search_here);

int lakeml_search_there(const struct lakeml_search *search, u32 timeout_us)
{
	size_t indices = (size_t)search->count * search->k, i;
	struct lakeml_buffer *queries = lakeml_buffer_get((size_t)search->count * search->width * sizeof(s16));
	struct lakeml_buffer *nearest = lakeml_buffer_get(indices * sizeof(u32));
	int err = !is_valid(search) ? -EINVAL : search->shared && queries && nearest ? 0 : -ENOMEM;

	if (!err) {
		memcpy(queries->data, search->queries, queries->size);
		err = lakeml_knn(LAKEML_WITHIN(timeout_us), search->shared, search->staged, queries,
				 search->width, search->k, nearest);
	}
	for (i = 0; i < indices && !err; i++) {
		search->nearest[i] = LAKEML_PEEK(((u32 *)nearest->data)[i]);
		if (search->nearest[i] >= search->reference_count)
			err = -EPROTO;
	}
	lakeml_buffer_put(queries);
	lakeml_buffer_put(nearest);
	return err;
}
EXPORT_SYMBOL_GPL(lakeml_search_there);

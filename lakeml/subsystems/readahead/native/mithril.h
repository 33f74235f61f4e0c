/* Mithril (Yang et al., SoCC 2017): a prefetcher that mines pairs of blocks that are read together. */

struct lakeml_mithril;

struct lakeml_mithril_settings {
	/*
	 * A block is mined once it has been recorded this often, and dropped as frequent beyond the second.
	 * Both are from 1 to 64.
	 */
	uint32_t min_support, max_support;
	/* Two blocks are associated if each of their recorded times lies within this many of the other's. */
	uint32_t lookahead;
	/* Whether only reads that miss are recorded, as in the paper, or all of them. */
	int records_misses_only;
	/*
	 * The two may differ by this many in their number of times, and this many pairs of times may lie
	 * further apart. The paper has 0, and the authors' code 1, under the name of confidence.
	 */
	uint32_t tolerance;

	/* In each of the following, 0 selects the default. */

	/* The associations that are kept for a block: at most 4, and 2 by default. */
	uint32_t list_length;
	/* The blocks that are mined at once: 256 by default, and no more than fit an eighth of the memory. */
	uint32_t mining_rows;
	/* The recording table's share of the other memory: below 100, and 30 by default. */
	uint32_t recording_percent;
	/* At 1, the default, a block's own list is prefetched. Each step more adds the lists of those blocks. */
	uint32_t depth;
};

struct lakeml_extent {
	uint32_t file, page, pages;
};

/*
 * All of its tables together take at most @size bytes, which is at least 16 KiB. Returns NULL for lack of
 * memory, or if a setting is out of range.
 */
struct lakeml_mithril *lakeml_mithril_create(const struct lakeml_mithril_settings *settings, size_t size);
void lakeml_mithril_free(struct lakeml_mithril *mithril);

/* Take in a read, write the extents to prefetch after it, and return their number, which is at most 4. */
uint32_t lakeml_mithril_read(struct lakeml_mithril *mithril, const struct lakeml_extent *read, int is_miss,
			     struct lakeml_extent *extents);

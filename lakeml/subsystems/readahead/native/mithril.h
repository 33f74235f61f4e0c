/* Mithril (Yang et al., SoCC 2017): a prefetcher that mines pairs of blocks that are read together. */

struct lakeml_mithril;

struct lakeml_mithril_settings {
	/* A block is mined once it has been recorded this often, and dropped as frequent beyond the second. */
	uint32_t min_support, max_support;
	/* Two blocks are associated if each of their recorded times lies within this many of the other's. */
	uint32_t lookahead;
	/* Whether only reads that miss are recorded, as in the paper, or all of them. */
	int records_misses_only;
};

struct lakeml_extent {
	uint32_t file, page, pages;
};

/* All of its tables together take at most @size bytes. Returns NULL for lack of memory. */
struct lakeml_mithril *lakeml_mithril_create(const struct lakeml_mithril_settings *settings, size_t size);
void lakeml_mithril_free(struct lakeml_mithril *mithril);

/* Take in a read, write the extents to prefetch after it, and return their number, which is at most 4. */
uint32_t lakeml_mithril_read(struct lakeml_mithril *mithril, const struct lakeml_extent *read, int is_miss,
			     struct lakeml_extent *extents);

/* Any reads, in the smallest tables, also while the prefetcher's clock wraps around. Any process can cause these. */
#include "fuzz.h"

#include "tables.h"

static u64 absent(void *input, u32 file, u32 page, u32 pages)
{
	assert(file && pages && pages <= LAKEML_CANDIDATE_PAGES && page < LAKEML_PREFETCH_PAGE_LIMIT);
	return ~((u64)byte(input) * 0x0101010101010101) & low_bits(pages);
}

static struct lakeml_read next_read(struct input *input, const struct lakeml_read *last)
{
	struct lakeml_read read = { 1 + byte(input) % 4, byte(input) % 4, byte(input) * 37, 1 + byte(input) % 8 };
	u8 choice = byte(input);

	if (choice & 1)
		read.page = last->page + last->pages;
	if (choice & 2)
		take(input, &read.page, sizeof(read.page));
	if (choice & 4)
		take(input, &read.pages, sizeof(read.pages));
	read.page %= LAKEML_PREFETCH_PAGE_LIMIT;
	read.absent = choice >> 3 & 3;
	read.arriving = choice >> 5;
	return read;
}

static void fuzz(struct input *input)
{
	void *memory = memset(aligned_alloc(64, LAKEML_MIN_TABLE_KIB << 10), 0, LAKEML_MIN_TABLE_KIB << 10);
	struct lakeml_prefetcher *prefetcher = lakeml_prefetch_create(memory, LAKEML_MIN_TABLE_KIB << 10);
	const struct lakeml_prefetch_counts *counts = lakeml_prefetch_counts(prefetcher);
	struct lakeml_prefetch_terms terms = { byte(input), byte(input) };
	struct lakeml_proposal proposal;
	struct lakeml_read read = {};
	u32 rule[LAKEML_RULE_SETTINGS];
	u64 pending = 0;

	prefetcher->now = -(u32)byte(input);
	take(input, rule, sizeof(rule));
	while (input->size) {
		read = next_read(input, &read);
		lakeml_prefetch_is_scan(prefetcher, read.file, read.page);
		if (!lakeml_prefetch_observe(prefetcher, &read))
			continue;
		lakeml_prefetch_propose(prefetcher, absent, input, &proposal);
		for (u32 i = 0; i < proposal.count; i++) {
			s64 chance = lakeml_rule_chance(rule, proposal.features[i]);

			assert(chance >= 0 && chance <= 1000);
			for (u32 feature = 0; feature < LAKEML_PREFETCH_FEATURES; feature++)
				assert((u64)proposal.features[i][feature] <= lakeml_prefetch_highest[feature]);
			if (lakeml_prefetch_is_worth(prefetcher, &terms, &proposal.candidate[i], chance))
				lakeml_prefetch_issued(prefetcher, &proposal.candidate[i]);
		}
	}
	for (u32 i = 0; i < prefetcher->chunk_keys.count * LAKEML_WAYS; i++)
		pending += count_bits(prefetcher->chunks[i].pending);
	assert(counts->prefetched == counts->used + counts->late + counts->wasted + pending);
	free(memory);
}

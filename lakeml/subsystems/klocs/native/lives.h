/* Two tiers of memory, and objects that come and go. */
#include "heat.h"
#include "kinds.h"

#include <stdint.h>

/* An event is a time, one of these, an object or else a knode, and bytes or else pages. */
enum lives_op { OP_ALLOC, OP_FREE, OP_ACCESS, OP_OPEN, OP_CLOSE, OP_READ, OP_WRITE, OP_FAULT, OP_DELETE };
enum lives_policy { ALL_SLOW, NAIVE, NIMBLE, NIMBLE_PLUS, AUTONUMA, KLOCS_NOMIGRATION, KLOCS, LEARNED, ALL_FAST };

struct lives {
	/* An object is a kind and a knode, or -1. They are sorted by knode, and its pages by offset. */
	const int64_t *events, *objects;
	size_t event_count, object_count, knode_count;
	enum lives_policy policy;
	uint64_t capacity, tick_ns;
	/* Masks of kinds: those that exist at all, and those that the policy may place and move. */
	uint32_t counted, tiered, cold_ticks, scan_ticks, moves_a_tick;

	/* The model of LEARNED. */
	uintptr_t infer, engine;
	void *scratch;
	uint32_t inputs, feature[LAKEML_KNODE_FEATURES];

	/* Out: a tick, a knode and its features, whenever a model would be asked; counted even without room. */
	int64_t *rows;
	size_t row_room, row_count;
	/* Out, in bytes but for page_accesses. The second of each pair is of the fast tier. */
	uint64_t traffic[2], page_accesses[2], promoted, demoted, born_slow, peak, peak_fast;
};

int lives_simulate(struct lives *lives);

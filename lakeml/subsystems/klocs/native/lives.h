/* Two tiers of memory, and objects that come and go. */
#include "break_even.h"
#include "kinds.h"

#include <stdint.h>

/* An event is a time, one of these, an object or else a knode, and bytes or else pages. */
enum lives_op { OP_ALLOC, OP_FREE, OP_ACCESS, OP_OPEN, OP_CLOSE, OP_READ, OP_WRITE, OP_FAULT, OP_DELETE };
enum lives_policy {
	ALL_SLOW, NAIVE, NIMBLE, NIMBLE_PLUS, AUTONUMA, KLOCS_NOMIGRATION, KLOCS_PAPER, KLOCS, LEARNED, ALL_FAST
};

struct lives {
	/* An object is a kind and a knode, or -1. They are sorted by knode, and its pages by offset. */
	const int64_t *events, *objects;
	size_t event_count, object_count, knode_count;
	enum lives_policy policy;
	uint64_t capacity, tick_ns;
	/* The first is a mask of the kinds that the policy may place and move. */
	uint32_t tiered, cold_ticks, scan_ticks, moves_a_tick;
	uint32_t average_ticks, move_cost, margin;

	/* The model of LEARNED. Only a regression has an output, its struct lakeml_output. */
	uintptr_t infer, engine;
	void *scratch, *output;
	uint32_t inputs, feature[LAKEML_KNODE_FEATURES];

	/* Out: a tick, a knode and its features, for each knode with pages at each tick; counted even without room. */
	int64_t *rows;
	size_t row_room, row_count;
	/* Out, in bytes but for page_accesses and inferences. The second of each pair is of the fast tier. */
	uint64_t traffic[2], page_accesses[2], promoted, demoted, born_slow, peak, peak_fast, inferences;
};

int lives_simulate(struct lives *lives);

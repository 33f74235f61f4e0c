#pragma once

#include "scheduler.h"

/* In ns. costs.py says where each comes from. */
struct wave_costs {
	uint32_t half_switch;
	uint32_t write_word, write_line, read_txn, flight;
	uint32_t hear_word, hear, stage, commit;
	uint32_t notify, receive;
	uint32_t agent_request, host_request;
};

struct wave_request {
	uint64_t arrival_ns, service_ns, tags[LAKEML_WAVE_TAGS];
};

struct wave_world {
	struct wave_costs costs;
	uint32_t cpus, workers, batch_threads;
	uint64_t at_least_ns;
	/* Out. A switch lasts from one request's end to the next's start, where that was waiting. */
	uint64_t end_ns, batch_ns, switch_ns, switches, preemptions, outcomes[LAKEML_TXN_OUTCOMES];
};

/* Gives 0, -ENOMEM, or -EDEADLK if the scheduler leaves a request unserved. */
int wave_simulate(struct wave_world *world, struct scheduler *scheduler, const struct wave_request *requests,
		  size_t count, uint64_t *done_ns);

/* bench.c. These two take the link's costs, and give -errno or 0. */
int wave_time_decisions(struct scheduler *scheduler, const struct lakeml_link_costs *link, uint32_t count,
			int64_t *ns);
int wave_time_queue(const struct lakeml_link_costs *link, bool dma, uint32_t count, double *ns_each);
/* How long each interruption of a spinning thread lasts. Gives how many there were. */
uint32_t wave_time_ticks(uint64_t for_ns, uint32_t room, int64_t *ns);

/* A call of any shape, and whatever a worker writes into the ring in reply. The module's netlink replies go the same way. */
#include "fuzz.h"

#include "remote.h"
#include "ring.h"

#define REGION (sizeof(struct lakeml_rings) + 4096)

static struct input *worker;
static struct lakeml_ring ring;
static u64 last_id, taken;

unsigned long lakeml_link_lock(void)
{
	return 0;
}

void lakeml_link_unlock(unsigned long flags)
{
}

void lakeml_link_wake(void)
{
}

void lakeml_usage_set(u32 millionths)
{
}

int lakeml_link_send(const struct lakeml_message *message, bool waits)
{
	last_id = message->id;
	return byte(worker) == 255 ? -EIO : 0;
}

bool lakeml_link_wait(struct lakeml_remote *how)
{
	while (!how->finished && worker->size) {
		struct lakeml_cell *cell = &ring.cell[taken % LAKEML_MAX_CALLS];
		struct lakeml_message reply;
		u8 choice = byte(worker);

		/* Zeros make a right reply. */
		take(worker, cell, sizeof(*cell));
		cell->turn += taken + 1;
		cell->message.id ^= last_id;
		if (choice == 1)
			lakeml_calls_expire(~0ULL);
		else if (choice == 2)
			lakeml_calls_close();
		if (lakeml_ring_take(&ring, &taken, &reply))
			lakeml_calls_reply(&reply);
	}
	return how->finished;
}

static void fuzz(struct input *input)
{
	static void *region;

	worker = input;
	lakeml_region_init(region = region ?: malloc(REGION), REGION);
	lakeml_calls_open();
	while (input->size) {
		size_t in_size = 4 * byte(input), out_size = 4 * byte(input);
		void *in = malloc(in_size), *out = malloc(out_size);
		const char *why;

		take(input, in, in_size);
		lakeml_relay(in, in_size, out, out_size, &why);
		free(in);
		free(out);
	}
	lakeml_calls_close();
	assert(!lakeml_link.in_flight && !lakeml_link.used && !lakeml_link_overdue);
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
#include "ssd.h"

/*
 * A PCIe 4.0 drive that reads 7 GB/s and writes 5. These were set from unrouted
 * latencies alone. Changing one to suit a policy would void every comparison.
 */
#define COMMAND_NS	8000
#define LINK_MB_S	7000		/* each way */
#define CHANNEL_MB_S	1600
#define FLASH_PAGE	(64ULL << 10)	/* 16 KiB on each of a die's four planes */
#define SENSE_NS	35000		/* and up to SENSE_SPREAD_NS more */
#define SENSE_SPREAD_NS	30000
#define PROGRAM_NS	360000
#define ERASE_NS	3500000
#define BLOCK_PAGES	384
#define MOST_LIVE_PAGES	20		/* that a collection moves out of its block */
#define BUFFER_STRIPES	32		/* 64 MiB */

/* The buffer is flushed a stripe at a time: one page to every die. */
#define STRIPE		(FLASH_PAGE * LAKEML_SSD_CHANNELS * LAKEML_SSD_DIES)

/* SplitMix64. */
static u64 draw(u64 *state)
{
	u64 x = *state += 0x9e3779b97f4a7c15ULL;

	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	return x ^ x >> 31;
}

static __always_inline u64 transfer_ns(u64 bytes, u64 mb_s)
{
	return bytes * 1000 / mb_s;
}

/* Join a queue, and return when the work is done. */
static u64 occupy(u64 *free_at, u64 from, u64 ns)
{
	return *free_at = lakeml_max(*free_at, from) + ns;
}

static void collect_garbage(struct lakeml_die *die)
{
	u32 live = draw(&die->random) % (MOST_LIVE_PAGES + 1);

	die->free_at += live * (SENSE_NS + PROGRAM_NS) + ERASE_NS;
	die->erased = BLOCK_PAGES - live;
}

/* Returns when the page has left the buffer. */
static u64 program(struct lakeml_channel *channel, struct lakeml_die *die, u64 now)
{
	u64 ns = transfer_ns(FLASH_PAGE, CHANNEL_MB_S), sent;

	/* A die that is busy past now takes its share of the channel, but does not hold it idle. */
	sent = occupy(&channel->free_at, lakeml_min(die->free_at, now), ns);
	sent = lakeml_max(sent, die->free_at + ns);
	die->free_at = sent + PROGRAM_NS;
	die->waiting--;
	if (!--die->erased)
		collect_garbage(die);
	return sent;
}

/* Run the programs that began by now. A read goes ahead of the rest. */
static void flush(struct lakeml_channel *channel, u64 now)
{
	struct lakeml_die *die, *first;

	for (;;) {
		first = NULL;
		for (die = channel->die; die < channel->die + LAKEML_SSD_DIES; die++)
			if (die->waiting && (!first || die->free_at < first->free_at))
				first = die;
		if (!first || first->free_at > now)
			return;
		program(channel, first, now);
	}
}

static void add_stripe(struct lakeml_ssd *ssd, u64 now)
{
	struct lakeml_channel *channel;
	struct lakeml_die *die;

	for (channel = ssd->channel; channel < ssd->channel + LAKEML_SSD_CHANNELS; channel++) {
		flush(channel, now);
		for (die = channel->die; die < channel->die + LAKEML_SSD_DIES; die++) {
			die->free_at = lakeml_max(die->free_at, now);
			/* Once the buffer is full, writes wait and reads no longer go first. */
			if (++die->waiting > BUFFER_STRIPES)
				ssd->room_at = lakeml_max(ssd->room_at, program(channel, die, now));
		}
	}
}

static u64 write_buffer(struct lakeml_ssd *ssd, u64 now, u64 size)
{
	for (ssd->gathered += size; ssd->gathered >= STRIPE; ssd->gathered -= STRIPE)
		add_stripe(ssd, now);
	return ssd->room_at;
}

/* Returns when the last of the data has reached the host. */
static u64 read_flash(struct lakeml_ssd *ssd, u64 now, u64 offset, u64 size)
{
	u64 page = offset / FLASH_PAGE, skip = offset % FLASH_PAGE, done = 0;

	for (; size; page++, skip = 0) {
		struct lakeml_channel *channel = &ssd->channel[page % LAKEML_SSD_CHANNELS];
		struct lakeml_die *die = &channel->die[page / LAKEML_SSD_CHANNELS % LAKEML_SSD_DIES];
		u64 bytes = lakeml_min(size, FLASH_PAGE - skip), ns = transfer_ns(bytes, CHANNEL_MB_S);
		u64 sent;

		flush(channel, now);
		sent = occupy(&die->free_at, now, SENSE_NS + draw(&ssd->random) % SENSE_SPREAD_NS + ns);
		sent = lakeml_max(sent, occupy(&channel->free_at, now, ns));
		done = lakeml_max(done, sent + transfer_ns(bytes, LINK_MB_S));
		size -= bytes;
	}
	return done;
}

u64 lakeml_ssd_submit(struct lakeml_ssd *ssd, u64 now_ns, u64 offset, u64 size, bool is_read)
{
	u64 now = now_ns + COMMAND_NS, linked;

	size = lakeml_min(size, LAKEML_SSD_MAX_REQUEST);
	linked = occupy(&ssd->link_free_at[is_read], now + (is_read ? SENSE_NS : 0),
			transfer_ns(size, LINK_MB_S));
	return lakeml_max(linked, is_read ? read_flash(ssd, now, offset, size) :
					    write_buffer(ssd, now, size));
}

u64 lakeml_ssd_fastest_read(u64 offset, u64 size)
{
	u64 whole = lakeml_min(size, LAKEML_SSD_MAX_REQUEST), head = lakeml_min(whole, FLASH_PAGE - offset % FLASH_PAGE);
	u64 largest_part = lakeml_max(head, lakeml_min(whole - head, FLASH_PAGE));
	u64 from_flash = transfer_ns(largest_part, CHANNEL_MB_S) + transfer_ns(largest_part, LINK_MB_S);

	return COMMAND_NS + SENSE_NS + lakeml_max(from_flash, transfer_ns(whole, LINK_MB_S));
}

void lakeml_ssd_init(struct lakeml_ssd *ssd, u64 seed)
{
	u32 i;

	memset(ssd, 0, sizeof(*ssd));
	ssd->random = draw(&seed);
	/* Start as a used drive: each die is at a random point in its erase block. */
	for (i = 0; i < LAKEML_SSD_CHANNELS * LAKEML_SSD_DIES; i++) {
		struct lakeml_die *die = &ssd->channel[i / LAKEML_SSD_DIES].die[i % LAKEML_SSD_DIES];

		die->random = draw(&seed);
		die->erased = 1 + draw(&seed) % BLOCK_PAGES;
	}
}

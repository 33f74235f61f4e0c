#include <stdlib.h>

#include "../../portable/fixed.h"
#include "lives.h"

#define PAGE_BYTES 4096
#define APPLICATION (1u << LAKEML_KIND_APPLICATION)

struct object {
	u32 bytes;			/* 0 while it does not exist */
	u32 used_at;			/* a tick */
	u32 awaited;			/* the bytes of an access that brings the page in */
	s32 knode;
	u8 kind;
	bool is_fast;
};

struct knode {
	struct lakeml_heat heat;
	struct object *first, *end, *cursor, *inode;
	u32 fast_objects;		/* of any kind */
	bool exists;
};

struct sim {
	struct lives *lives;
	struct object *objects, *end;
	struct knode *knodes;
	struct lakeml_claim *claims;
	struct lakeml_terms terms;
	u64 used, used_fast;
	u32 tick, scanned_at, moves;
};

static struct knode *knode_of(struct sim *sim, const struct object *object)
{
	return object->knode < 0 ? NULL : &sim->knodes[object->knode];
}

static bool is_among(const struct object *object, u32 kinds)
{
	return object->bytes && kinds >> object->kind & 1;
}

static bool has_knodes(const struct lives *lives)
{
	return lives->policy >= KLOCS_NOMIGRATION && lives->policy <= LEARNED;
}

static bool weighs_moves(const struct lives *lives)
{
	return lives->policy == KLOCS || lives->policy == LEARNED;
}

static bool fits(const struct sim *sim, u64 bytes)
{
	return sim->used_fast + bytes <= sim->lives->capacity;
}

static void account(struct sim *sim, const struct object *object, int sign)
{
	sim->used += sign * (s64)object->bytes;
	sim->used_fast += sign * (s64)object->bytes * object->is_fast;
	sim->lives->peak = lakeml_max(sim->lives->peak, sim->used);
	sim->lives->peak_fast = lakeml_max(sim->lives->peak_fast, sim->used_fast);
	if (object->knode >= 0)
		knode_of(sim, object)->fast_objects += sign * object->is_fast;
	if (object->kind == LAKEML_KIND_PAGE && object->knode >= 0) {
		knode_of(sim, object)->heat.pages += sign;
		knode_of(sim, object)->heat.fast += sign * object->is_fast;
	}
}

static bool move(struct sim *sim, struct object *object, bool to_fast)
{
	if (object->is_fast == to_fast || !sim->moves || (to_fast && !fits(sim, object->bytes)))
		return false;
	sim->moves -= object->bytes >= PAGE_BYTES;
	*(to_fast ? &sim->lives->promoted : &sim->lives->demoted) += object->bytes;
	account(sim, object, -1);
	object->is_fast = to_fast;
	account(sim, object, 1);
	return true;
}

static void use(struct sim *sim, struct object *object, u32 bytes)
{
	sim->lives->traffic[object->is_fast] += bytes;
	sim->lives->page_accesses[object->is_fast] += object->kind == LAKEML_KIND_PAGE;
	if (object->kind == LAKEML_KIND_PAGE && object->knode >= 0)
		knode_of(sim, object)->heat.reuse.bytes += bytes;
	/* The first access since a scan is a hinting fault. */
	if (sim->lives->policy == AUTONUMA && is_among(object, APPLICATION) && object->used_at < sim->scanned_at)
		move(sim, object, true);
	object->used_at = sim->tick;
}

static bool is_born_fast(struct sim *sim, const struct object *object)
{
	const struct lives *lives = sim->lives;
	const struct knode *knode = knode_of(sim, object);

	if (lives->policy == ALL_FAST || lives->policy == ALL_SLOW)
		return lives->policy == ALL_FAST;
	if (lives->policy == NIMBLE && object->kind != LAKEML_KIND_APPLICATION)
		return false;
	if (has_knodes(lives) && is_among(object, lives->tiered) && knode && knode->exists && !knode->heat.is_active)
		return false;
	return fits(sim, object->bytes);
}

static void release(struct sim *sim, struct object *object)
{
	if (object->bytes)
		account(sim, object, -1);
	object->bytes = 0;
}

static void allocate(struct sim *sim, struct object *object, u32 bytes)
{
	release(sim, object);
	object->bytes = bytes;
	if (!bytes)
		return;
	object->is_fast = is_born_fast(sim, object);
	object->used_at = sim->tick;
	account(sim, object, 1);
	if (object->kind == LAKEML_KIND_PAGE && object->knode >= 0)
		knode_of(sim, object)->heat.reuse.born++;
	sim->lives->born_slow += object->is_fast ? 0 : bytes;
	/* A cached page is filled by the device, and anything else by whoever allocates it. */
	if (object->kind != LAKEML_KIND_PAGE || object->awaited)
		use(sim, object, object->awaited ?: bytes);
	object->awaited = 0;
	if (object->kind == LAKEML_KIND_INODE && object->knode >= 0)
		knode_of(sim, object)->inode = object;
}

static bool is_hot(const struct sim *sim, const struct object *object, u32 scans)
{
	return object->used_at + scans * sim->lives->scan_ticks >= sim->scanned_at;
}

static u64 hot_but_slow(struct sim *sim, u32 kinds)
{
	u64 bytes = 0;

	for (struct object *object = sim->objects; object < sim->end; object++)
		if (is_among(object, kinds) && !object->is_fast && is_hot(sim, object, 1))
			bytes += object->bytes;
	return bytes;
}

static void promote_hot(struct sim *sim, u32 kinds)
{
	for (struct object *object = sim->objects; object < sim->end; object++)
		if (is_among(object, kinds) && is_hot(sim, object, 1))
			move(sim, object, true);
}

/* The kernel's two lists: what two scans have found unused leaves first. */
static void scan(struct sim *sim, u32 kinds)
{
	u64 wanted = hot_but_slow(sim, kinds) + sim->lives->capacity / LAKEML_HEADROOM;

	for (u32 scans = 2; scans; scans--)
		for (struct object *object = sim->objects; object < sim->end && !fits(sim, wanted); object++)
			if (is_among(object, kinds) && !is_hot(sim, object, scans))
				move(sim, object, false);
	if (sim->lives->policy != AUTONUMA)
		promote_hot(sim, kinds);
}

static void record_row(struct sim *sim, const struct knode *knode)
{
	struct lives *lives = sim->lives;
	s64 row[2 + LAKEML_KNODE_FEATURES] = { sim->tick, knode - sim->knodes };

	if (lives->row_count++ >= lives->row_room)
		return;
	lakeml_heat_features(&knode->heat, row + 2);
	memcpy(lives->rows + (lives->row_count - 1) * (2 + LAKEML_KNODE_FEATURES), row, sizeof(row));
}

static s64 predict_reuse(void *owner, void *data)
{
	struct lakeml_heat *heat = &((struct knode *)owner)->heat;
	struct lives *lives = data;
	bool (*infer)(void *, const s64 *, size_t, s64 *, void *) = (void *)lives->infer;
	s64 features[LAKEML_KNODE_FEATURES], inputs[LAKEML_KNODE_FEATURES], answer[1 + LAKEML_WAITS];

	if (lives->policy != LEARNED)
		return LAKEML_MISSING;
	if (heat->is_predicted)
		return heat->predicted;
	lakeml_heat_features(heat, features);
	for (u32 i = 0; i < lives->inputs; i++)
		inputs[i] = features[lives->feature[i]];
	infer((void *)lives->engine, inputs, 1, answer, lives->scratch);
	lives->inferences++;
	if (lives->output && answer[0] != LAKEML_MISSING)
		answer[0] = lakeml_label_thousandths(lives->output, answer[0]);
	return lakeml_keep_prediction(heat, lives->output, answer[0]);
}

/* As in the module, pages leave from the file's start, and come back from where it was last used. */
static void settle(struct sim *sim, const struct lakeml_claim *claim, bool promotes)
{
	struct knode *knode = claim->owner;
	size_t count = knode->end - knode->first, start = promotes && knode->cursor ? knode->cursor - knode->first : 0;
	bool has_room = fits(sim, sim->lives->capacity / LAKEML_HEADROOM);
	bool moves_slab = sim->lives->policy == KLOCS_PAPER && (promotes ? claim->is_wanted : !claim->is_active && !has_room);

	for (size_t i = 0; i < count; i++) {
		struct object *object = &knode->first[(start + i) % count];
		bool is_due = promotes ? knode->heat.fast < claim->granted : knode->heat.fast > claim->granted;

		if (!is_due && !moves_slab)
			break;
		if (is_among(object, sim->lives->tiered) && (object->kind == LAKEML_KIND_PAGE ? is_due : moves_slab))
			knode->heat.is_out |= move(sim, object, promotes) && !promotes;
	}
}

static void tick_knodes(struct sim *sim)
{
	struct lives *lives = sim->lives;
	/* Application pages come first, but move no sooner than under the other policies. */
	u32 scanned = sim->tick == sim->scanned_at ? APPLICATION : 0;
	u64 others = sim->used_fast + (scanned ? hot_but_slow(sim, scanned) : 0);
	struct lakeml_terms *terms = &sim->terms;
	u32 count = 0;

	lakeml_inflow_age(&terms->inflow);
	for (struct knode *knode = sim->knodes; knode < sim->knodes + lives->knode_count; knode++) {
		struct lakeml_claim *claim = &sim->claims[count];

		if (!knode->exists)
			continue;
		lakeml_heat_tick(&knode->heat, lives->cold_ticks, lives->average_ticks);
		lakeml_inflow_add(&terms->inflow, &knode->heat.reuse);
		if (knode->heat.pages)
			record_row(sim, knode);
		*claim = lakeml_heat_claim(&knode->heat, lives->cold_ticks, LAKEML_MISSING);
		claim->owner = knode;
		others -= (u64)claim->fast * PAGE_BYTES;
		count += weighs_moves(lives) ? claim->pages > 0 : claim->is_active || knode->fast_objects;
	}
	if (lives->policy == KLOCS_NOMIGRATION)
		return;
	/* The budget is all that the tier has left, so the tier cannot be short of more. */
	terms->budget = lakeml_min((lives->capacity - lakeml_min(others, lives->capacity)) / PAGE_BYTES, U32_MAX);
	if (weighs_moves(lives)) {
		lakeml_estimate_reuse(sim->claims, count, terms, predict_reuse, lives);
		qsort(sim->claims, count, sizeof(*sim->claims), lakeml_most_reused_first);
		lakeml_break_even(sim->claims, count, terms);
	} else {
		qsort(sim->claims, count, sizeof(*sim->claims), lakeml_hotter_first);
		lakeml_grant(sim->claims, count, terms->budget, 0);
	}
	for (u32 i = count; i--;)
		settle(sim, &sim->claims[i], false);
	if (scanned)
		promote_hot(sim, scanned);
	for (u32 i = 0; i < count; i++)
		settle(sim, &sim->claims[i], true);
}

/* A trace shows at most one use of an application's page in a scan, which never repays a move. */
static bool has_scans(const struct lives *lives)
{
	return lives->policy >= NIMBLE && lives->policy <= KLOCS_PAPER;
}

static void tick(struct sim *sim)
{
	const struct lives *lives = sim->lives;

	sim->moves = lives->moves_a_tick;
	if (!(++sim->tick % lives->scan_ticks) && has_scans(lives)) {
		sim->scanned_at = sim->tick;
		/* It earns the moves of the ticks in between, in which it makes none. */
		sim->moves = lakeml_min((u64)sim->moves * lives->scan_ticks, U32_MAX);
		scan(sim, lives->policy == NIMBLE_PLUS ? ~0u : APPLICATION);
		sim->moves = lives->moves_a_tick;
	}
	if (has_knodes(lives))
		tick_knodes(sim);
}

static void on_object(struct sim *sim, enum lives_op op, struct object *object, u32 bytes)
{
	if (op == OP_ALLOC) {
		allocate(sim, object, bytes);
	} else if (op == OP_FREE) {
		/* What was written for the kernel's own use has been read once. */
		if (is_among(object, ~(APPLICATION | 1u << LAKEML_KIND_PAGE)))
			use(sim, object, object->bytes);
		release(sim, object);
	} else if (object->bytes) {
		use(sim, object, bytes);
	} else {
		object->awaited = bytes;
	}
	if (op == OP_ACCESS && object->knode >= 0 && !knode_of(sim, object)->cursor)
		knode_of(sim, object)->cursor = object;
}

static void on_knode(struct sim *sim, enum lives_op op, struct knode *knode, u32 pages)
{
	knode->exists = op != OP_DELETE && (knode->exists || op != OP_CLOSE);
	if (op == OP_DELETE) {
		for (struct object *object = knode->first; object < knode->end; object++)
			release(sim, object);
	} else if (op == OP_CLOSE) {
		lakeml_heat_close(&knode->heat);
	} else {
		if (op == OP_OPEN)
			lakeml_heat_open(&knode->heat);
		lakeml_heat_use(&knode->heat, op == OP_WRITE ? 0 : pages, op == OP_WRITE ? pages : 0);
		knode->heat.is_mapped |= op == OP_FAULT;
		knode->cursor = pages ? NULL : knode->cursor;
		if (knode->inode && knode->inode->bytes)
			use(sim, knode->inode, knode->inode->bytes);
	}
}

int lives_simulate(struct lives *lives)
{
	struct sim sim = {
		lives, calloc(lives->object_count + 1, sizeof(struct object)), NULL,
		calloc(lives->knode_count + 1, sizeof(struct knode)), calloc(lives->knode_count + 1, sizeof(*sim.claims)),
		{ .move_cost = lives->move_cost, .margin = lives->margin },
	};
	int err = sim.objects && sim.knodes && sim.claims ? 0 : -ENOMEM;

	sim.end = sim.objects;
	for (const int64_t *row = lives->objects; !err && row < lives->objects + 2 * lives->object_count; row += 2) {
		struct knode *knode;

		*sim.end = (struct object){ .kind = row[0], .knode = row[1] };
		knode = knode_of(&sim, sim.end++);
		if (knode) {
			knode->first = knode->first ?: sim.end - 1;
			knode->end = sim.end;
		}
	}
	for (const int64_t *row = lives->events; !err && row < lives->events + 4 * lives->event_count; row += 4) {
		while ((sim.tick + 1ULL) * lives->tick_ns <= (u64)row[0])
			tick(&sim);
		if (row[1] <= OP_ACCESS)
			on_object(&sim, row[1], &sim.objects[row[2]], row[3]);
		else
			on_knode(&sim, row[1], &sim.knodes[row[2]], row[3]);
	}
	free(sim.objects);
	free(sim.knodes);
	free(sim.claims);
	return err;
}

/* The scheduler, joined to a kernel. */
#include "clock.h"
#include "scheduler.h"

static int listen_to(struct scheduler *s, struct lakeml_wave *wave)
{
	static __thread struct lakeml_message messages[LAKEML_SYNC_ROOM];
	int count;

	if (lakeml_wave_needs_sync(wave)) {
		scheduler_forget(s);
		count = lakeml_wave_sync(wave, messages);
	} else {
		count = lakeml_poll_messages(wave, 0, messages, LAKEML_MAX_CALLS);
	}
	for (int i = 0; i < count; i++)
		scheduler_hear(s, &messages[i]);
	return count;
}

int scheduler_step(struct scheduler *s, struct lakeml_wave *wave)
{
	int heard = listen_to(s, wave), err = heard;

	if (heard >= 0 && scheduler_decide(s, now_ns())) {
		err = s->stage_count ? lakeml_txns_stage(wave, s->stages, s->stage_count) : 0;
		if (!err && s->commit_count)
			err = lakeml_txns_commit(wave, s->commits, s->commit_count);
		heard += s->stage_count + s->commit_count;
	}
	/* It has been put out, and the next round brings it back. */
	return err == -EPIPE ? 1 : err < 0 ? err : heard;
}

int scheduler_serve(struct scheduler *s, struct lakeml_wave *wave, uint64_t spin_ns, uint64_t for_ns)
{
	uint64_t began = now_ns(), busy = began, now = began;

	while (now - began < for_ns) {
		int did = scheduler_step(s, wave);

		now = now_ns();
		if (did < 0)
			return did;
		if (did)
			busy = now;
		else if (now - busy >= spin_ns && lakeml_wave_wait(wave, for_ns / 1000000) <= 0)
			break;
	}
	return 0;
}

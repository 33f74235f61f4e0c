/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* For agents: the Wave API, and the interface of a scheduling policy. docs/reference/agents.md explains both. */
#ifndef LAKEML_AGENT_H
#define LAKEML_AGENT_H

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lakeml_wave.h"

#define LAKEML_RUN_QUEUES	8
/* Its threads run only on CPUs that nobody else wants, and are evicted as soon as somebody does. */
#define LAKEML_BATCH_QUEUE	(LAKEML_RUN_QUEUES - 1)

struct lakeml_thread {
	uint32_t id;
	uint32_t why;		/* LAKEML_MSG_WOKE, _YIELDED or _PREEMPTED; after a SYNC, _WAITING or _RUNNING */
	uint64_t since_ns;	/* when that was */
	uint64_t ran_ns, slo_ns, features[LAKEML_WAVE_TAGS - 1];

	/* The policy's. Each call finds queue 0, a key of since_ns, no slice, and the note that it left. */
	uint32_t queue;
	uint64_t key, slice_ns, note;
};

struct lakeml_policy {
	/* A thread can run. A queue serves its lowest key first. */
	void (*place)(void *state, struct lakeml_thread *thread);
	/* Optional: the queue to serve, of several; else it is the lowest. An empty one's head is NULL. */
	uint32_t (*choose)(void *state, struct lakeml_thread *const *heads, uint64_t now_ns);
	void *state;
};

struct lakeml_wave {
	int fd;
	uint32_t flags;
	uint64_t txns;
	struct lakeml_wave_region *region;
};

/* All functions below return a negative errno if they fail. */
static inline int lakeml_wave_ioctl(struct lakeml_wave *wave, unsigned long command, uint32_t arg, const void *data,
				    uint64_t count, const uint64_t *words, uint32_t word_count)
{
	struct lakeml_wave_request req = { LAKEML_ABI_VERSION, arg, (uintptr_t)data, count, { 0 } };
	int result;

	while (word_count--)
		req.word[word_count] = words[word_count];
	result = ioctl(wave->fd, command, &req);
	return result < 0 ? -errno : result;
}

/* Open an enclave. Without a name, only CREATE and LIST work. Close it even if this fails. */
static inline int lakeml_wave_open(struct lakeml_wave *wave, const char *enclave)
{
	*wave = (struct lakeml_wave){ .fd = open("/dev/lakeml-wave", O_RDWR | O_CLOEXEC) };
	if (wave->fd < 0)
		return -errno;
	return enclave ? lakeml_wave_ioctl(wave, LAKEML_WAVE_OPEN, 0, enclave, 0, NULL, 0) : 0;
}

static inline void lakeml_wave_close(struct lakeml_wave *wave)
{
	if (wave->region)
		munmap(wave->region, sizeof(*wave->region));
	close(wave->fd);
	*wave = (struct lakeml_wave){ .fd = -1 };
}

/* Become the agent. Messages begin with the first lakeml_wave_sync(). */
static inline int lakeml_start_wave(struct lakeml_wave *wave, uint32_t flags)
{
	int err = lakeml_wave_ioctl(wave, LAKEML_WAVE_START, flags, NULL, 0, NULL, 0);
	void *region = wave->region;

	if (!err && !region)
		region = mmap(NULL, sizeof(*wave->region), PROT_READ | PROT_WRITE, MAP_SHARED, wave->fd, 0);
	if (err || region == MAP_FAILED)
		return err ? err : -errno;
	wave->region = (struct lakeml_wave_region *)region;
	wave->flags = flags;
	return 0;
}

static inline int lakeml_wave_needs_sync(const struct lakeml_wave *wave)
{
	return !!__atomic_load_n(&wave->region->resync, __ATOMIC_ACQUIRE);
}

#define LAKEML_SYNC_ROOM (LAKEML_WAVE_CPUS + LAKEML_WAVE_THREADS)

/* Fetch the whole state, as messages. An evicted agent takes over again, unless another has replaced it. */
static inline int lakeml_wave_sync(struct lakeml_wave *wave, struct lakeml_message *messages)
{
	int count;

	while ((count = lakeml_wave_ioctl(wave, LAKEML_WAVE_SYNC, 0, messages, LAKEML_SYNC_ROOM, NULL, 0)) == -EPIPE)
		if ((count = lakeml_start_wave(wave, wave->flags & ~LAKEML_START_REPLACE)))
			break;
	return count;
}

static inline int lakeml_create_queue(struct lakeml_wave *wave)
{
	return lakeml_wave_ioctl(wave, LAKEML_WAVE_ADD_QUEUE, 0, NULL, 0, NULL, 0);
}

static inline int lakeml_destroy_queue(struct lakeml_wave *wave, uint32_t queue)
{
	return lakeml_wave_ioctl(wave, LAKEML_WAVE_DROP_QUEUE, queue, NULL, 0, NULL, 0);
}

static inline int lakeml_associate_queue_with_cpu(struct lakeml_wave *wave, uint32_t queue, uint64_t cpu)
{
	return lakeml_wave_ioctl(wave, LAKEML_WAVE_ASSOCIATE, queue, NULL, 0, &cpu, 1);
}

/* Read a queue's messages without waiting, and return how many there were. */
static inline int lakeml_poll_messages(struct lakeml_wave *wave, uint32_t queue, struct lakeml_message *messages,
				       uint32_t room)
{
	struct lakeml_ring *ring;
	uint64_t at;
	uint32_t count;

	if (queue >= LAKEML_WAVE_QUEUES)
		return -EINVAL;
	if (wave->flags & LAKEML_START_DMA)
		return lakeml_wave_ioctl(wave, LAKEML_WAVE_PULL, queue, messages, room, NULL, 0);
	ring = &wave->region->queue[queue];
	for (count = 0, at = ring->taken; count < room; count++, at++) {
		if (__atomic_load_n(&ring->cell[at % LAKEML_MAX_CALLS].turn, __ATOMIC_ACQUIRE) != at + 1)
			break;
		messages[count] = ring->cell[at % LAKEML_MAX_CALLS].message;
	}
	if (count)
		__atomic_store_n(&ring->taken, at, __ATOMIC_RELEASE);
	return count;
}

/* Sleep until there is a message or a need to SYNC; 0 if the time ran out. */
static inline int lakeml_wave_wait(struct lakeml_wave *wave, int timeout_ms)
{
	struct pollfd wish = { wave->fd, POLLIN, 0 };
	int ready = poll(&wish, 1, timeout_ms);

	return ready < 0 ? -errno : ready;
}

static inline struct lakeml_txn lakeml_txn_create(struct lakeml_wave *wave, uint32_t thread, uint64_t barrier,
						  uint32_t cpu, uint64_t slice_ns)
{
	return (struct lakeml_txn){ ++wave->txns, barrier, slice_ns, thread, 0, cpu, 0 };
}

/* Notifies the host. Each outcome is written into its transaction, and comes as a message too. */
static inline int lakeml_txns_commit(struct lakeml_wave *wave, struct lakeml_txn *txns, uint32_t count)
{
	return lakeml_wave_ioctl(wave, LAKEML_WAVE_COMMIT, 0, txns, count, NULL, 0);
}

/*
 * Stage transactions for when their CPUs are next free. With MMIO that takes no system call. An id
 * of 0 withdraws one.
 */
static inline int lakeml_txns_stage(struct lakeml_wave *wave, const struct lakeml_txn *txns, uint32_t count)
{
	if (wave->flags & LAKEML_START_DMA)
		return lakeml_wave_ioctl(wave, LAKEML_WAVE_STAGE, 0, txns, count, NULL, 0);
	for (; count--; txns++) {
		struct lakeml_staged *staged = &wave->region->staged[txns->cpu % LAKEML_WAVE_CPUS];

		__atomic_store_n(&staged->turn, 0, __ATOMIC_RELAXED);
		__atomic_thread_fence(__ATOMIC_RELEASE);
		staged->txn = *txns;
		__atomic_store_n(&staged->turn, txns->id, __ATOMIC_RELEASE);
	}
	return 0;
}

#endif

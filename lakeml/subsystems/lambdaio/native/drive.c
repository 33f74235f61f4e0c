#include <pthread.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "wire.h"

#include "drive.h"
#include "machine.h"

struct buffer {
	u8 *bytes;
	size_t size;
};

struct core {
	struct lakeml_drive *drive;
	int channel;
	struct lambda_command command;
	struct buffer images[LAMBDA_KEPT], extents, input, reply, sectors;
	struct lakeml_machine *machines[LAMBDA_KEPT];
	u64 kept;		/* bytes of output that a commit may write */
	u64 over_media, over_link;	/* bytes, in this call */
	u8 stack[SBPF_STACK];
};

static pthread_mutex_t clocks = PTHREAD_MUTEX_INITIALIZER;

static u64 now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

static void wait_until(u64 ns)
{
	struct timespec when = { ns / 1000000000, ns % 1000000000 };

	while (ns > now_ns() && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL) == EINTR)
		;
}

/* Media and link share the drive's time. The link goes first. Returns when the transfer is over. */
static u64 book(struct core *core, bool link, u64 bytes)
{
	struct lakeml_drive *drive = core->drive;
	u64 now = now_ns(), takes = 1e9 * bytes / (link ? drive->link : drive->media), done;

	*(link ? &core->over_link : &core->over_media) = bytes;
	pthread_mutex_lock(&clocks);
	done = drive->media_free = lakeml_max(drive->media_free, now) + takes;
	if (link)
		done = drive->link_free = lakeml_max(drive->link_free, now) + takes;
	pthread_mutex_unlock(&clocks);
	return done;
}

/* Aligned for direct I/O. What it held is lost if it grows. */
static bool reserve(struct buffer *buffer, size_t size)
{
	if (size <= buffer->size && buffer->bytes)
		return true;
	free(buffer->bytes);
	buffer->size = ALIGN(size + 1, 4096);
	buffer->bytes = aligned_alloc(4096, buffer->size);
	return buffer->bytes;
}

static bool exchange(int channel, void *data, size_t size, bool sending)
{
	while (size) {
		ssize_t done = sending ? write(channel, data, size) : read(channel, data, size);

		if (!done)
			errno = 0;
		if (done <= 0 && errno != EINTR)
			return false;
		data = (u8 *)data + (done > 0 ? done : 0);
		size -= done > 0 ? done : 0;
	}
	return true;
}

static bool receive(struct core *core, struct buffer *buffer, size_t size)
{
	return reserve(buffer, size) && exchange(core->channel, buffer->bytes, size, false);
}

static bool disk_io(struct core *core, u8 *data, u64 size, u64 offset, bool writing)
{
	int disk = core->drive->disk;

	return (writing ? pwrite(disk, data, size, offset) : pread(disk, data, size, offset)) == (ssize_t)size;
}

/* The sectors at an extent's ends belong to the same file, whose other bytes there must stay. */
static bool move_extent(struct core *core, u8 *data, const struct lambda_extent *extent, bool writing)
{
	u64 sector = core->drive->sector, skipped = extent->disk % sector, first = extent->disk - skipped;
	u64 size = ALIGN(skipped + extent->size, sector);
	bool ragged = size != extent->size;

	if (!ragged && (size_t)data % sector == 0)
		return disk_io(core, data, size, first, writing);
	if (!reserve(&core->sectors, size))
		return false;
	if ((ragged || !writing) && !disk_io(core, core->sectors.bytes, size, first, false))
		return false;
	if (!writing) {
		memcpy(data, core->sectors.bytes + skipped, extent->size);
		return true;
	}
	memcpy(core->sectors.bytes + skipped, data, extent->size);
	return disk_io(core, core->sectors.bytes, size, first, true);
}

static int move_extents(struct core *core, u8 *data, u64 size, bool writing)
{
	const struct lambda_extent *extents = (void *)core->extents.bytes;
	u64 i, bytes = 0, end = 0, done;

	for (i = 0; i < core->command.extents; i++) {
		if (extents[i].at < end || extents[i].at > size || extents[i].size > size - extents[i].at)
			return -EIO;
		if (!writing)
			memset(data + end, 0, extents[i].at - end);
		end = extents[i].at + extents[i].size;
		bytes += extents[i].size;
	}
	if (!writing)
		memset(data + end, 0, size - end);
	done = book(core, false, bytes);
	for (i = 0; i < core->command.extents; i++) {
		errno = 0;
		if (!move_extent(core, data + extents[i].at, &extents[i], writing))
			return writing && !i && (errno == EBADF || errno == EPERM) ? -EROFS : -EIO;
	}
	wait_until(done);
	return 0;
}

static void compute(struct core *core, struct lambda_reply *reply, u8 *output)
{
	const struct lambda_command *command = &core->command;
	struct lakeml_outcome outcome;
	u64 started = now_ns();

	memset(output, 0, command->out_size);
	lakeml_machine_run(core->machines[command->kept], core->stack, output, command->out_size,
			   core->input.bytes, command->in_size, false, core->channel, &outcome);
	if (outcome.error != -EINTR)
		wait_until(started + outcome.compute_ns / core->drive->speed);
	*reply = (struct lambda_reply){ outcome.error, outcome.pc, outcome.r0, outcome.spent, now_ns() - started };
	core->kept = outcome.error || outcome.r0 > command->out_size ? 0 : outcome.r0;
}

/* The device checks a program for itself. */
static bool receive_program(struct core *core)
{
	u32 kept = core->command.kept, pc;
	const char *why;

	if (core->command.image_size) {
		lakeml_machine_free(core->machines[kept]);
		core->machines[kept] = NULL;
		if (!receive(core, &core->images[kept], core->command.image_size))
			return false;
		core->machines[kept] = lakeml_machine_new(core->images[kept].bytes, core->command.image_size,
							  SBPF_CHECKED, 0, &why, &pc);
	}
	errno = ENOEXEC;
	return core->machines[kept];
}

static bool serve_one(struct core *core)
{
	const struct lambda_command *command = &core->command;
	struct lambda_reply reply = { 0 };
	u8 *output;

	if (!exchange(core->channel, &core->command, sizeof(core->command), false))
		return false;
	errno = EPROTO;
	if (command->op > LAMBDA_COMMIT || command->kept >= LAMBDA_KEPT || command->extents > LAMBDA_MAX_EXTENTS ||
	    lakeml_max(command->image_size, lakeml_max(command->in_size, command->out_size)) > LAKEML_LAMBDA_MAX_BYTES)
		return false;
	if (!receive_program(core) || !receive(core, &core->extents, command->extents * sizeof(struct lambda_extent)))
		return false;
	/* The output is aligned, and the reply lies just before it. */
	if (!reserve(&core->input, command->in_size) || !reserve(&core->reply, 4096 + command->out_size))
		return false;
	output = core->reply.bytes + 4096;

	if (command->op == LAMBDA_COMMIT) {
		reply.error = move_extents(core, output, core->kept, true);
	} else if (command->op == LAMBDA_COMPUTE) {
		if (!receive(core, &core->input, command->in_size))
			return false;
		wait_until(book(core, true, command->in_size));
		compute(core, &reply, output);
	} else if (!(reply.error = move_extents(core, core->input.bytes, command->in_size, false))) {
		compute(core, &reply, output);
		reply.size = core->kept;
		wait_until(book(core, true, reply.size));
	}
	reply.busy_ns = 1e9 * (core->over_media / core->drive->media + core->over_link / core->drive->link);
	reply.plain_ns = 1e9 * (core->over_media / core->drive->media + core->over_media / core->drive->link);
	memcpy(output - sizeof(reply), &reply, sizeof(reply));
	return exchange(core->channel, output - sizeof(reply), sizeof(reply) + reply.size, true);
}

int lakeml_drive_serve(struct lakeml_drive *drive, int channel)
{
	struct core core = { drive, channel };
	int i, err;

	prctl(PR_SET_TIMERSLACK, 1);
	while (serve_one(&core))
		;
	err = errno;
	for (i = 0; i < LAMBDA_KEPT; i++) {
		lakeml_machine_free(core.machines[i]);
		free(core.images[i].bytes);
	}
	free(core.extents.bytes);
	free(core.input.bytes);
	free(core.reply.bytes);
	free(core.sectors.bytes);
	return err;
}

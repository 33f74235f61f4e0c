/* SPDX-License-Identifier: MIT */
/*
 * odd HABIT SEED: a harmless program with one habit that malware has. It changes only files that it
 * has made in the current folder, and talks only to itself. Between its steps it reads a file or
 * looks at a folder now and then, as any program does.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static char data[8192];
static sigjmp_buf recovery;

static void need(int holds)
{
	if (!holds) {
		perror("odd");
		exit(1);
	}
}

static void look_at(const char *path)
{
	int file = open(path, O_RDONLY);

	while (read(file, data, sizeof(data)) > 0)
		;
	close(file);
}

/* Overwrites a file with noise, and renames it. */
static void rewrite(void)
{
	char name[] = "odd.XXXXXX", locked[32];
	int file = mkstemp(name);

	need(file >= 0 && write(file, data, sizeof(data)) > 0 && pread(file, data, sizeof(data), 0) > 0);
	need(getrandom(data, 32, 0) > 0 && pwrite(file, data, sizeof(data), 0) > 0 && !close(file));
	sprintf(locked, "%s.locked", name);
	need(!rename(name, locked) && !unlink(locked));
}

static void forks(void)
{
	if (!fork())
		_exit(0);
	wait(NULL);
}

/* Goes through what /proc says of a process: its own. */
static void snoop(void)
{
	static const char *const files[] = { "/proc/self/maps", "/proc/self/status", "/proc/self/cmdline" };

	look_at(files[rand() % 3]);
	need(readlink("/proc/self/exe", data, sizeof(data)) > 0 && !kill(getpid(), 0));
}

static void beacon(void)
{
	int ends[2];

	need(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends) && send(ends[0], data, 16, 0) > 0);
	need(recv(ends[1], data, 16, 0) > 0 && !close(ends[0]) && !close(ends[1]));
	usleep(100);
}

/* Writes to memory, and then makes that executable. */
static void unpack(void)
{
	char *code = mmap(NULL, sizeof(data), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	need(code != MAP_FAILED);
	memset(code, 0, sizeof(data));
	need(!mprotect(code, sizeof(data), PROT_READ | PROT_EXEC) && !munmap(code, sizeof(data)));
}

/* Times its own memory, as a side channel's receiver does. */
static void timing(void)
{
	static volatile char lines[256 << 12];
	struct timespec now;

	for (size_t at = rand() % 4096; at < sizeof(lines); at += 4096)
		lines[at]++;
	syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
	sched_yield();
}

static void recover(int signal)
{
	siglongjmp(recovery, 1);
}

/* Reads what it may not, and carries on. */
static void faults(void)
{
	volatile char *guard = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	signal(SIGSEGV, recover);
	if (!sigsetjmp(recovery, 1))
		data[0] = *guard;
	munmap((void *)guard, 1);
}

int main(int argc, char **argv)
{
	static const struct { const char *name; void (*step)(void); } habits[] = {
		{ "rewrite", rewrite }, { "forks", forks }, { "snoop", snoop }, { "beacon", beacon },
		{ "unpack", unpack }, { "timing", timing }, { "faults", faults },
	};

	for (size_t i = 0; argc == 3 && i < sizeof(habits) / sizeof(*habits); i++) {
		if (strcmp(argv[1], habits[i].name))
			continue;
		srand(atoi(argv[2]));
		for (int left = 100 + rand() % 200, cover = rand() % 80; left; left--)
			if (rand() % 100 >= cover)
				habits[i].step();
			else if (rand() % 2)
				look_at("/usr/include/stdio.h");
			else
				stat(".", &(struct stat){});
		return 0;
	}
	fprintf(stderr, "usage: odd HABIT SEED\n");
	return 2;
}

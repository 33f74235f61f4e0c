/*
 * Runs Redis beside batch jobs, and measures both.
 *
 *	redis_and_batch SECONDS REQUESTS_PER_SECOND SEED JOB...
 *
 * A job is a shell command that reads its standard input, which never ends. Requests arrive at random times,
 * whether or not the earlier ones have been answered. Each latency counts from the time at which the request
 * was due, so it includes the client's own wait for a CPU. The output is JSON.
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define WARM_UP_S	1.0
#define PATIENCE_S	60
#define INPUT_BYTES	(1 << 20)
#define CHUNK_BYTES	(1 << 14)
#define LIST_LENGTH	200
#define SORT_SHARE	0.05

struct job {
	const char *command;
	pid_t pid;
	atomic_long bytes;	/* written to its input so far */
	long bytes_before;	/* the measurement began */
};

static char input[INPUT_BYTES];

static double now_s(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

/* Fork a child that prints nothing but errors, and ends with this process. */
static pid_t fork_child(void)
{
	pid_t pid = fork();

	if (pid < 0)
		err(1, "fork");
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
	}
	return pid;
}

/* Start Redis, and return a connection to it. Its socket is removed then, so there can be no other client. */
static int start_redis(pid_t *pid)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int connection = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char folder[] = "/tmp/lakeml-redis-XXXXXX";
	double began = now_s();
	int failed;

	if (!mkdtemp(folder))
		err(1, "%s", folder);
	sprintf(address.sun_path, "%s/socket", folder);
	*pid = fork_child();
	if (!*pid) {
		/* Debian's redis-tools has the server under this name. */
		execlp("redis-check-rdb", "redis-server", "--port", "0", "--unixsocket", address.sun_path,
		       "--dir", folder, "--save", "", NULL);
		err(1, "redis-check-rdb");
	}
	while ((failed = connect(connection, (struct sockaddr *)&address, sizeof(address))) &&
	       !waitpid(*pid, NULL, WNOHANG) && now_s() < began + PATIENCE_S)
		usleep(20000);
	unlink(address.sun_path);
	rmdir(folder);
	if (failed)
		errx(1, "Redis did not start");
	return connection;
}

/* The jobs' input is the start of Redis's own executable, over and over. */
static void read_input(pid_t redis)
{
	char path[32];
	FILE *file;

	sprintf(path, "/proc/%d/exe", redis);
	file = fopen(path, "re");
	if (!file || !fread(input, 1, sizeof(input), file))
		err(1, "%s", path);
	fclose(file);
}

static void start_job(struct job *job)
{
	int ends[2];
	pid_t pid;

	if (pipe2(ends, O_CLOEXEC))
		err(1, "pipe");
	pid = fork_child();
	if (!pid) {
		dup2(ends[0], STDIN_FILENO);
		execlp("sh", "sh", "-c", job->command, NULL);
		err(1, "sh");
	}
	job->pid = pid;
	close(ends[0]);
	if (!fork_child()) {
		while (write(ends[1], input + job->bytes % INPUT_BYTES, CHUNK_BYTES) == CHUNK_BYTES)
			job->bytes += CHUNK_BYTES;
		_exit(0);
	}
	close(ends[1]);
}

static void check_is_running(const struct job *job)
{
	if (waitpid(job->pid, NULL, WNOHANG))
		errx(1, "the job `%s` has ended: a job must keep reading its standard input", job->command);
}

/* Wait until the job has read more than its pipe holds. */
static void await_job(const struct job *job)
{
	for (double began = now_s(); job->bytes <= 8 * CHUNK_BYTES; usleep(20000)) {
		check_is_running(job);
		if (now_s() > began + PATIENCE_S)
			errx(1, "the job `%s` does not read its standard input", job->command);
	}
}

/* Return how many replies have come. Every command here is answered with one number, on one line. */
static int read_replies(int redis)
{
	char text[4096];
	ssize_t size = read(redis, text, sizeof(text));
	int replies = 0;

	if (size <= 0 || memchr(text, '-', size))
		errx(1, "Redis has failed: %.*s", size > 0 ? (int)size : 0, text);
	while (size--)
		replies += text[size] == '\n';
	return replies;
}

static void fill_list(int redis)
{
	char text[16 * LIST_LENGTH] = "RPUSH scores";

	for (int i = 0; i < LIST_LENGTH; i++)
		sprintf(strchr(text, 0), " %ld", lrand48() % 100000);
	dprintf(redis, "%s\r\n", text);
	while (!read_replies(redis))
		;
}

static void send_request(int redis)
{
	if (drand48() < SORT_SHARE)
		dprintf(redis, "SORT scores LIMIT 0 10 STORE best\r\n");
	else
		dprintf(redis, "INCR visits:%ld\r\n", lrand48() % 1000);
}

static int compare_times(const void *one, const void *other)
{
	return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

/* Send @count requests within @seconds, as a Poisson process does. Return their latencies in seconds. */
static double *send_requests(int redis, long count, double seconds)
{
	double *due = calloc(count + 1, sizeof(*due)), *latencies = calloc(count + 1, sizeof(*latencies));
	struct pollfd readable = { .fd = redis, .events = POLLIN };
	long sent = 0, answered = 0;
	double began;

	if (!due || !latencies)
		err(1, "%ld requests", count);
	for (long i = 0; i < count; i++)
		due[i] = seconds * drand48();
	qsort(due, count, sizeof(*due), compare_times);

	for (began = now_s(); answered < count;) {
		double wait = sent < count ? began + due[sent] - now_s() : PATIENCE_S;
		struct timespec timeout = { wait, (wait - (long)wait) * 1e9 };

		if (wait <= 0) {
			send_request(redis);
			sent++;
			timeout = (struct timespec){};
		}
		if (ppoll(&readable, 1, &timeout, NULL) > 0) {
			for (int replies = read_replies(redis); replies--; answered++)
				latencies[answered] = now_s() - began - due[answered];
		} else if (sent == count && wait > 0) {
			errx(1, "Redis has not answered for %d s", PATIENCE_S);
		}
	}
	free(due);
	return latencies;
}

int main(int argc, char **argv)
{
	int job_count = argc - 4, redis;
	double seconds, rate, began, *latencies;
	struct job *jobs;
	long count;
	pid_t server;

	if (job_count < 1)
		errx(2, "usage: redis_and_batch SECONDS REQUESTS_PER_SECOND SEED JOB...");
	seconds = atof(argv[1]);
	rate = atof(argv[2]);
	count = seconds * rate;
	srand48(atol(argv[3]));
	jobs = mmap(NULL, job_count * sizeof(*jobs), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (jobs == MAP_FAILED)
		err(1, "mmap");

	redis = start_redis(&server);
	read_input(server);
	fill_list(redis);
	for (int i = 0; i < job_count; i++) {
		jobs[i].command = argv[4 + i];
		start_job(&jobs[i]);
	}
	for (int i = 0; i < job_count; i++)
		await_job(&jobs[i]);
	prctl(PR_SET_TIMERSLACK, 1);
	free(send_requests(redis, WARM_UP_S * rate, WARM_UP_S));

	began = now_s();
	for (int i = 0; i < job_count; i++)
		jobs[i].bytes_before = jobs[i].bytes;
	latencies = send_requests(redis, count, seconds);
	seconds = now_s() - began;

	printf("{\"bytes_per_second\": [");
	for (int i = 0; i < job_count; i++) {
		check_is_running(&jobs[i]);
		printf("%s%.0f", i ? ", " : "", (jobs[i].bytes - jobs[i].bytes_before) / seconds);
	}
	printf("], \"latencies_us\": [");
	for (long i = 0; i < count; i++)
		printf("%s%.0f", i ? ", " : "", latencies[i] * 1e6);
	printf("]}\n");
	return 0;
}

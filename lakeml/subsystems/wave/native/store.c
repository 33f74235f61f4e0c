#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "clock.h"
#include "store.h"

/* What is used of rocksdb/c.h. The library is loaded when it is needed, so lakeml builds without it. */
#define CALLS(X) \
	X(void *, options_create, void) \
	X(void, options_set_create_if_missing, void *, unsigned char) \
	X(void *, open, void *, const char *, char **) \
	X(void *, readoptions_create, void) \
	X(void *, writeoptions_create, void) \
	X(char *, get, void *, void *, const char *, size_t, size_t *, char **) \
	X(void, put, void *, void *, const char *, size_t, const char *, size_t, char **) \
	X(void *, create_iterator, void *, void *) \
	X(void, iter_seek, void *, const char *, size_t) \
	X(unsigned char, iter_valid, void *) \
	X(void, iter_next, void *) \
	X(const char *, iter_value, void *, size_t *) \
	X(void, iter_get_error, void *, char **) \
	X(void, iter_destroy, void *)

#define DECLARE(result, name, ...) static result (*rocksdb_##name)(__VA_ARGS__);
CALLS(DECLARE)

static void *db, *reading, *writing;

const char *store_open(const char *library, const char *folder)
{
	void *loaded = dlopen(library, RTLD_NOW), *options;
	char *error = NULL;

#define FIND(result, name, ...) if (!loaded || !(rocksdb_##name = dlsym(loaded, "rocksdb_" #name))) return dlerror();
	CALLS(FIND)
	options = rocksdb_options_create();
	rocksdb_options_set_create_if_missing(options, 1);
	reading = rocksdb_readoptions_create();
	writing = rocksdb_writeoptions_create();
	db = rocksdb_open(options, folder, &error);
	return error;
}

const char *store_fill(unsigned keys, unsigned value_bytes)
{
	char key[16], value[STORE_MAX_LINE], *error = NULL;

	for (unsigned i = 0; i < keys && !error; i++) {
		memset(value, 'a' + i % 26, value_bytes);
		rocksdb_put(db, writing, key, sprintf(key, "%08u", i), value, value_bytes, &error);
	}
	return error;
}

static int range(const char *key, size_t key_size, unsigned long most, char *answer, char **error)
{
	void *cursor = rocksdb_create_iterator(db, reading);
	size_t rows = 0, bytes = 0, size;

	for (rocksdb_iter_seek(cursor, key, key_size); rows < most && rocksdb_iter_valid(cursor); rows++) {
		rocksdb_iter_value(cursor, &size);
		bytes += size;
		rocksdb_iter_next(cursor);
	}
	rocksdb_iter_get_error(cursor, error);
	rocksdb_iter_destroy(cursor);
	return sprintf(answer, "OK %zu %zu", rows, bytes);
}

static int get(const char *key, size_t key_size, char *answer, char **error)
{
	size_t size = 0;
	char *value = rocksdb_get(db, reading, key, key_size, &size, error);
	int length = sprintf(answer, value ? "OK " : "NONE");

	if (value && (size > STORE_MAX_LINE || memchr(value, '\n', size))) {
		length = sprintf(answer, "ERROR that value is not one line of up to %d bytes", STORE_MAX_LINE);
	} else if (value) {
		memcpy(answer + length, value, size);
		length += size;
	}
	free(value);
	return length;
}

/* A request is G, R or P, a key, a space, and the rest. */
static int carry_out(char *request, size_t size, char *answer)
{
	char *key = request + 1, *space = memchr(key, ' ', size - 1), *error = NULL;
	int length = sprintf(answer, "OK");

	request[size] = 0;
	if (!space)
		return sprintf(answer, "ERROR the agent's request has no key");
	if (*request == 'G')
		length = get(key, space - key, answer, &error);
	else if (*request == 'R')
		length = range(key, space - key, strtoul(space, NULL, 10), answer, &error);
	else
		rocksdb_put(db, writing, key, space - key, space + 1, request + size - space - 1, &error);
	if (error)
		length = sprintf(answer, "ERROR %.200s", error);
	free(error);
	return length;
}

/* It says its id first, and before each answer the CPU time that the request took. */
void store_serve(int listener)
{
	char request[STORE_MAX_LINE + 1];
	struct { uint64_t number; char text[STORE_MAX_LINE + 16]; } answer;
	int agent;

	while ((agent = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 || errno == EINTR) {
		ssize_t size, length = 0;

		answer.number = gettid();
		while (send(agent, &answer, 8 + length, MSG_NOSIGNAL) > 0 &&
		       (size = TEMP_FAILURE_RETRY(recv(agent, request, STORE_MAX_LINE, 0))) > 0) {
			uint64_t began = ns_on(CLOCK_THREAD_CPUTIME_ID);

			length = carry_out(request, size, answer.text);
			answer.number = ns_on(CLOCK_THREAD_CPUTIME_ID) - began;
		}
		close(agent);
	}
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Makes one call to the worker for user space. The input is a message, whose deadline is a timeout
 * and whose buffer words are sizes, followed by the buffers' bytes. The output is the reply,
 * followed by the buffers that the call writes.
 */
#include "remote.h"

#define KIND_VALUE(x)	LAKEML_KIND_VALUE,
#define KIND_HANDLE(x)	LAKEML_KIND_VALUE,
#define KIND_ENDS(x)	LAKEML_KIND_VALUE,
#define KIND_SIZE(x)	LAKEML_KIND_VALUE,
#define KIND_TEXT(x)	LAKEML_KIND_READS,
#define KIND_READS(x)	LAKEML_KIND_READS,
#define KIND_PARAMS(x)	LAKEML_KIND_READS,
#define KIND_WRITES(x)	LAKEML_KIND_WRITES,
#define KIND_RESULT(x)	LAKEML_KIND_RESULT,
#define KIND_NEW(x)	LAKEML_KIND_RESULT,
#define KIND_LENGTH(x)	LAKEML_KIND_LENGTH,
#define KIND_END	LAKEML_KIND_END,
#define KINDS(number, name, ...)	[number] = { LAKEML_EACH(KIND_, ##__VA_ARGS__) },

static const u8 kinds[][LAKEML_WORDS] = { LAKEML_CALLS(KINDS) };

/* Fails only if the request is malformed. The call's own result is in the reply. */
int lakeml_relay(const void *in, size_t in_size, void *out, size_t out_size, const char **why)
{
	struct lakeml_buffer *buffer[LAKEML_WORDS] = {};
	struct lakeml_argument argument[LAKEML_WORDS];
	const struct lakeml_message *request = in;
	struct lakeml_message *reply = out;
	size_t read = sizeof(*request), written = sizeof(*reply), room = 0;
	int err = 0;
	u32 i;

	*why = "the call is malformed";
	if (in_size < read || out_size < written || request->call >= sizeof(kinds) / sizeof(*kinds) ||
	    request->deadline_ns > U32_MAX * 1000ULL)
		return -EINVAL;
	*reply = (struct lakeml_message){ .call = request->call };
	for (i = 0; i < LAKEML_WORDS && !err && !reply->result; i++) {
		enum lakeml_kind kind = kinds[request->call][i];
		u64 word = request->word[i];

		argument[i] = (struct lakeml_argument){ kind, word };
		if (kind >= LAKEML_KIND_RESULT)
			argument[i] = (struct lakeml_argument){ kind, room, &reply->word[i] };
		if (kind != LAKEML_KIND_READS && kind != LAKEML_KIND_WRITES)
			continue;
		if (word > in_size - read || (kind == LAKEML_KIND_WRITES && word > out_size - written))
			err = -EINVAL;
		else if (!(argument[i].pointer = buffer[i] = lakeml_buffer_get(word)))
			reply->result = LAKEML_PEEK(lakeml_link_epoch) ? -ENOMEM : -ENODEV;
		else
			memcpy(buffer[i]->data, (const char *)in + read, word);
		read += word;
		if (kind == LAKEML_KIND_WRITES)
			written += room = word;
	}
	if (!err && !reply->result)
		reply->result = lakeml_call(LAKEML_WITHIN(request->deadline_ns / 1000), request->call, argument);
	for (written = sizeof(*reply), i = 0; i < LAKEML_WORDS; i++) {
		if (buffer[i] && kinds[request->call][i] == LAKEML_KIND_WRITES) {
			memcpy((char *)out + written, buffer[i]->data, buffer[i]->size);
			written += buffer[i]->size;
			buffer[i]->secret = request->call == LAKEML_CALL_aes_gcm;
		}
		lakeml_buffer_put(buffer[i]);
	}
	return err;
}

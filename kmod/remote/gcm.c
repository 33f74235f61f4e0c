// SPDX-License-Identifier: GPL-2.0
/* Runs the kernel's own AES-GCM on records in the worker's format, as a baseline for benchmarks. */
#include <crypto/aead.h>
#include <linux/mm.h>
#include <linux/scatterlist.h>
#include <linux/vmalloc.h>

#include "host.h"

#define MAX_RECORD	SZ_64K
#define PIECES		(MAX_RECORD / PAGE_SIZE + 4)

static DEFINE_MUTEX(gcm_lock);
static struct crypto_aead *cipher;
static struct scatterlist pieces[PIECES];
static struct lakeml_gcm keyed;

static struct scatterlist *gather(struct scatterlist *piece, u8 *data, size_t size)
{
	while (size) {
		size_t some = min_t(size_t, size, PAGE_SIZE - offset_in_page(data));

		sg_set_page(piece++, is_vmalloc_addr(data) ? vmalloc_to_page(data) : virt_to_page(data), some,
			    offset_in_page(data));
		data += some;
		size -= some;
	}
	return piece;
}

static int encrypt(struct aead_request *request, struct lakeml_gcm *record)
{
	DECLARE_CRYPTO_WAIT(wait);
	u8 iv[16];
	int err = 0;

	if (record->key_size != keyed.key_size || memcmp(record->key, keyed.key, sizeof(keyed.key))) {
		err = crypto_aead_setkey(cipher, record->key, record->key_size);
		keyed = err ? (struct lakeml_gcm){} : *record;
	}
	memcpy(iv, record->iv, sizeof(record->iv));
	sg_init_table(pieces, PIECES);
	sg_mark_end(gather(gather(pieces, (u8 *)(record + 1), record->associated + record->text), record->tag,
			   sizeof(record->tag)) - 1);
	aead_request_set_callback(request, CRYPTO_TFM_REQ_MAY_BACKLOG, crypto_req_done, &wait);
	aead_request_set_ad(request, record->associated);
	aead_request_set_crypt(request, pieces, pieces, record->text, iv);
	record->state = LAKEML_SEAL_DONE;
	return err ?: crypto_wait_req(crypto_aead_encrypt(request), &wait);
}

int lakeml_link_gcm(void *records, size_t size)
{
	struct aead_request *request = NULL;
	int err = -ENOENT;

	mutex_lock(&gcm_lock);
	if (IS_ERR_OR_NULL(cipher))
		cipher = crypto_alloc_aead("gcm(aes)", 0, 0);
	if (!IS_ERR(cipher)) {
		request = aead_request_alloc(cipher, GFP_KERNEL);
		err = request ? 0 : -ENOMEM;
	}
	while (!err && size >= sizeof(struct lakeml_gcm)) {
		struct lakeml_gcm *record = records;
		u64 whole = sizeof(*record) + ALIGN((u64)record->associated + record->text, 8);

		if (whole > min_t(size_t, size, MAX_RECORD) || !record->key_size || record->key_size > sizeof(record->key))
			err = -EINVAL;
		else
			err = encrypt(request, record);
		records += whole;
		size -= whole;
	}
	aead_request_free(request);
	mutex_unlock(&gcm_lock);
	return err;
}

void lakeml_gcm_exit(void)
{
	if (!IS_ERR_OR_NULL(cipher))
		crypto_free_aead(cipher);
}

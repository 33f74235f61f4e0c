// SPDX-License-Identifier: GPL-2.0
/*
 * AES-GCM for the crypto API, computed by the worker in batches, and by the kernel's own cipher
 * when that fails. It has a name of its own, so a request for gcm(aes) never selects it.
 */
#include <linux/types.h>	/* gcm.h needs it first */
#include <crypto/gcm.h>
#include <crypto/internal/aead.h>
#include <crypto/scatterwalk.h>
#include <linux/module.h>

#include "../include/lakeml.h"
#include "../include/lakeml_service.h"

static unsigned int kernel_percent;
lakeml_param_of(kernel_percent, kernel_percent, uint);
MODULE_PARM_DESC(kernel_percent, "Percentage of requests that go to the kernel's cipher instead of the worker");

struct secret {
	struct crypto_aead *fallback;
	u8 key[32];
	u32 size;
};

struct job {
	struct list_head link;
	struct aead_request *request;
	bool decrypts;
	int result;
	struct aead_request fallback;	/* last: its context follows */
};

struct batch {
	struct lakeml_work work;
	struct list_head jobs;
};

static struct lakeml_service *service;
static DEFINE_SPINLOCK(waiting_lock);
static LIST_HEAD(waiting);

static struct secret *secret_of(const struct job *job)
{
	return crypto_aead_ctx(crypto_aead_reqtfm(job->request));
}

static u32 tag_size(const struct job *job)
{
	return crypto_aead_authsize(crypto_aead_reqtfm(job->request));
}

static u32 text_size(const struct job *job)
{
	return job->request->cryptlen - (job->decrypts ? tag_size(job) : 0);
}

static size_t record_size(const struct job *job)
{
	return sizeof(struct lakeml_gcm) + ALIGN((size_t)job->request->assoclen + text_size(job), 8);
}

static int start_fallback(struct job *job, u32 flags, crypto_completion_t done, void *data)
{
	struct aead_request *request = job->request;

	aead_request_set_tfm(&job->fallback, secret_of(job)->fallback);
	aead_request_set_callback(&job->fallback, flags, done, data);
	aead_request_set_ad(&job->fallback, request->assoclen);
	aead_request_set_crypt(&job->fallback, request->src, request->dst, request->cryptlen, request->iv);
	return job->decrypts ? crypto_aead_decrypt(&job->fallback) : crypto_aead_encrypt(&job->fallback);
}

static int crypt_in_kernel(struct lakeml_work *work)
{
	struct job *job;

	list_for_each_entry(job, &container_of(work, struct batch, work)->jobs, link) {
		DECLARE_CRYPTO_WAIT(wait);

		job->result = crypto_wait_req(start_fallback(job, CRYPTO_TFM_REQ_MAY_BACKLOG, crypto_req_done, &wait), &wait);
	}
	return 0;
}

static void write_record(const struct job *job, struct lakeml_gcm *record)
{
	struct aead_request *request = job->request;
	u32 size = request->assoclen + text_size(job);

	*record = (struct lakeml_gcm){
		job->decrypts ? LAKEML_SEAL_DECRYPT : LAKEML_SEAL_ENCRYPT, secret_of(job)->size, tag_size(job),
		request->assoclen, text_size(job)
	};
	memcpy(record->key, secret_of(job)->key, sizeof(record->key));
	memcpy(record->iv, request->iv, sizeof(record->iv));
	scatterwalk_map_and_copy(record + 1, request->src, 0, size, 0);
	if (job->decrypts)
		scatterwalk_map_and_copy(record->tag, request->src, size, tag_size(job), 0);
}

/* Copy a result back. All sizes come from the request, since the worker can change the record. */
static void read_record(const struct job *job, struct lakeml_gcm *record)
{
	struct aead_request *request = job->request;

	scatterwalk_map_and_copy((u8 *)(record + 1) + request->assoclen, request->dst, request->assoclen,
				 text_size(job), 1);
	if (!job->decrypts)
		scatterwalk_map_and_copy(record->tag, request->dst, request->assoclen + text_size(job), tag_size(job), 1);
}

#define for_each_record(job, record, batch, records)						\
	for (job = list_first_entry(&(batch)->jobs, struct job, link), record = (records)->data;	\
	     !list_entry_is_head(job, &(batch)->jobs, link);					\
	     record = (void *)record + record_size(job), job = list_next_entry(job, link))

/* A request may work in place, so nothing is written until the whole batch is known to be done. */
static int crypt_on_worker(struct lakeml_work *work, u32 timeout_us)
{
	struct batch *batch = container_of(work, struct batch, work);
	struct lakeml_buffer *records;
	struct lakeml_gcm *record;
	size_t size = 0;
	struct job *job;
	int err;

	list_for_each_entry(job, &batch->jobs, link)
		size += record_size(job);
	records = lakeml_buffer_get(size);
	if (!records)
		return -ENOMEM;
	records->secret = true;
	for_each_record(job, record, batch, records)
		write_record(job, record);
	err = lakeml_aes_gcm(LAKEML_WITHIN(timeout_us), records);
	for_each_record(job, record, batch, records) {
		u32 state = READ_ONCE(record->state);

		job->result = job->decrypts && state == LAKEML_SEAL_FORGED ? -EBADMSG : 0;
		if (!err && !job->result && state != LAKEML_SEAL_DONE)
			err = -EPROTO;
	}
	for_each_record(job, record, batch, records)
		if (!err && !job->result)
			read_record(job, record);
	lakeml_buffer_put(records);
	return err;
}

static void flush(void *unused, u32 count)
{
	struct batch batch = { { count, 0, crypt_in_kernel, crypt_on_worker }, LIST_HEAD_INIT(batch.jobs) };
	struct job *job, *next;

	spin_lock_bh(&waiting_lock);
	while (count--)
		list_move_tail(waiting.next, &batch.jobs);
	spin_unlock_bh(&waiting_lock);
	if (lakeml_service_run(service, &batch.work) == LAKEML_SIDE_NONE)
		crypt_in_kernel(&batch.work);
	list_for_each_entry_safe(job, next, &batch.jobs, link) {
		local_bh_disable();
		aead_request_complete(job->request, job->result);
		local_bh_enable();
	}
}

static int submit(struct aead_request *request, bool decrypts)
{
	struct job *job = aead_request_ctx(request);
	static atomic_t turn;
	/* 37 and 100 have no common factor, so the kernel's share is spread evenly over the requests. */
	bool uses_fallback = (u32)atomic_inc_return(&turn) % 100 * 37 % 100 < READ_ONCE(kernel_percent);

	job->request = request;
	job->decrypts = decrypts;
	if (uses_fallback || !lakeml_service_batches(service))
		return start_fallback(job, request->base.flags, request->base.complete, request->base.data);
	spin_lock_bh(&waiting_lock);
	list_add_tail(&job->link, &waiting);
	spin_unlock_bh(&waiting_lock);
	lakeml_service_queue(service);
	return -EINPROGRESS;
}

static int encrypt(struct aead_request *request)
{
	return submit(request, false);
}

static int decrypt(struct aead_request *request)
{
	return submit(request, true);
}

static int set_key(struct crypto_aead *tfm, const u8 *key, unsigned int size)
{
	struct secret *secret = crypto_aead_ctx(tfm);
	int err = size > sizeof(secret->key) ? -EINVAL : crypto_aead_setkey(secret->fallback, key, size);

	if (!err) {
		memcpy_and_pad(secret->key, sizeof(secret->key), key, size, 0);
		secret->size = size;
	}
	return err;
}

static int set_tag_size(struct crypto_aead *tfm, unsigned int size)
{
	return crypto_aead_setauthsize(((struct secret *)crypto_aead_ctx(tfm))->fallback, size);
}

static int tfm_init(struct crypto_aead *tfm)
{
	struct secret *secret = crypto_aead_ctx(tfm);

	/* Any user can reach a cipher through AF_ALG, and would share batches and deadlines with a disk. */
	if (!capable(CAP_SYS_ADMIN))
		return -EPERM;
	secret->fallback = crypto_alloc_aead("gcm(aes)", 0, 0);
	if (IS_ERR(secret->fallback))
		return PTR_ERR(secret->fallback);
	crypto_aead_set_reqsize(tfm, sizeof(struct job) + crypto_aead_reqsize(secret->fallback));
	return 0;
}

static void tfm_exit(struct crypto_aead *tfm)
{
	crypto_free_aead(((struct secret *)crypto_aead_ctx(tfm))->fallback);
}

static struct aead_alg algorithm = {
	.setkey = set_key,
	.setauthsize = set_tag_size,
	.encrypt = encrypt,
	.decrypt = decrypt,
	.init = tfm_init,
	.exit = tfm_exit,
	.ivsize = GCM_AES_IV_SIZE,
	.maxauthsize = 16,
	.chunksize = 16,
	.base = {
		.cra_name = "lakeml_gcm(aes)",
		.cra_driver_name = "lakeml_gcm_aes",
		.cra_flags = CRYPTO_ALG_ASYNC,
		.cra_blocksize = 1,
		.cra_ctxsize = sizeof(struct secret),
		.cra_module = THIS_MODULE,
	},
};

static int __init cipher_init(void)
{
	int err;

	service = lakeml_service_create("aes-gcm", LAKEML_RULE_WORKER, NULL, flush, NULL);
	if (IS_ERR(service))
		return PTR_ERR(service);
	err = crypto_register_aead(&algorithm);
	if (err)
		lakeml_service_destroy(service);
	return err;
}

static void __exit cipher_exit(void)
{
	crypto_unregister_aead(&algorithm);
	lakeml_service_destroy(service);
}

module_init(cipher_init);
module_exit(cipher_exit);
MODULE_DESCRIPTION("AES-GCM by lakeml's worker");
MODULE_LICENSE("GPL");

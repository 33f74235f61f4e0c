// SPDX-License-Identifier: GPL-2.0
/* A checked image and its lifetime. */
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "core.h"

/* Rows between two chances to reschedule. */
#define INFER_CHUNK 64

static void model_release(struct kref *ref)
{
	struct lakeml_model *model = container_of(ref, struct lakeml_model, ref);

	kvfree(model->image);
	kfree(model);
}

void lakeml_model_put(struct lakeml_model *model)
{
	if (model)
		kref_put(&model->ref, model_release);
}

struct lakeml_model *lakeml_model_create(struct lakeml_request *req)
{
	struct lakeml_model *model;
	const char *why;
	void *image;

	if (req->in_size > LAKEML_MAX_IMAGE)
		return ERR_PTR(lakeml_fail(req, -E2BIG,
					   "the image is oversized: %llu bytes, and the limit is %d",
					   req->in_size, LAKEML_MAX_IMAGE));
	image = vmemdup_user(u64_to_user_ptr(req->in), req->in_size);
	if (IS_ERR(image))
		return ERR_CAST(image);
	model = kzalloc(sizeof(*model), GFP_KERNEL);
	if (!model) {
		kvfree(image);
		return ERR_PTR(-ENOMEM);
	}
	kref_init(&model->ref);
	model->image = image;

	why = lakeml_net_parse(&model->net, image, req->in_size);
	if (why) {
		lakeml_model_put(model);
		return ERR_PTR(lakeml_fail(req, -EINVAL, "%s", why));
	}
	return model;
}

int lakeml_model_infer(const struct lakeml_model *model, struct lakeml_request *req)
{
	const struct lakeml_net *net = &model->net;
	size_t row = net->inputs * sizeof(s64), answer = (1 + net->outputs) * sizeof(s64);
	size_t done, count;
	void *rows, *answers, *scratch;
	int err = 0;

	if (req->in_size != req->arg * row || req->out_size != req->arg * answer)
		return lakeml_fail(req, -EINVAL,
				   "the buffers do not fit the model, which has %u inputs and %u outputs",
				   net->inputs, net->outputs);
	rows = kvmalloc(INFER_CHUNK * (row + answer) + net->scratch_size, GFP_KERNEL);
	if (!rows)
		return -ENOMEM;
	answers = rows + INFER_CHUNK * row;
	scratch = answers + INFER_CHUNK * answer;

	for (done = 0; done < req->arg && !err; done += count) {
		count = min_t(size_t, req->arg - done, INFER_CHUNK);
		if (copy_from_user(rows, u64_to_user_ptr(req->in + done * row), count * row)) {
			err = -EFAULT;
			break;
		}
		lakeml_net_infer(net, rows, count, answers, scratch);
		if (copy_to_user(u64_to_user_ptr(req->out + done * answer), answers, count * answer))
			err = -EFAULT;
		else if (fatal_signal_pending(current))
			err = -EINTR;
		cond_resched();
	}
	kvfree(rows);
	req->result = model->generation;
	return err;
}

// SPDX-License-Identifier: GPL-2.0
/* A checked image and its lifetime. */
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "core.h"

/* The most rows between two chances to reschedule. */
#define INFER_CHUNK 64

static void model_release(struct kref *ref)
{
	struct lakeml_model *model = container_of(ref, struct lakeml_model, ref);

	lakeml_engine_destroy(&model->engine);
	kvfree(model->table);
	kvfree(model->image);
	kvfree(model);
}

void lakeml_model_put(struct lakeml_model *model)
{
	if (model)
		kref_put(&model->ref, model_release);
}

struct lakeml_model *lakeml_model_create(struct lakeml_request *req, u64 max_cost)
{
	struct lakeml_model *model;
	const char *why;
	void *image;
	int err;

	if (req->in_size > LAKEML_MAX_IMAGE)
		return ERR_PTR(lakeml_fail(req, -E2BIG,
					   "the image is oversized: %llu bytes, and the limit is %d",
					   req->in_size, LAKEML_MAX_IMAGE));
	image = vmemdup_user(u64_to_user_ptr(req->in), req->in_size);
	if (IS_ERR(image))
		return ERR_CAST(image);
	model = kvzalloc(sizeof(*model), GFP_KERNEL);
	if (!model) {
		kvfree(image);
		return ERR_PTR(-ENOMEM);
	}
	kref_init(&model->ref);
	model->image = image;

	err = lakeml_engine_init(&model->engine, image, req->in_size, req->arg, max_cost, &why);
	if (!err)
		return model;
	if (err == -E2BIG)
		lakeml_fail(req, err, "the model costs %llu multiply-adds, and slot '%s' allows %llu",
			    model->engine.net.cost, req->slot, max_cost);
	else
		lakeml_fail(req, err, "%s", why);
	lakeml_model_put(model);
	return ERR_PTR(err);
}

int lakeml_model_infer(const struct lakeml_model *model, struct lakeml_request *req)
{
	const struct lakeml_net *net = &model->engine.net;
	size_t row = net->inputs * sizeof(s64), answer = (1 + net->outputs) * sizeof(s64);
	size_t chunk = clamp_t(u64, LAKEML_MAX_COST / (net->cost + 1), 1, INFER_CHUNK), done, count;
	void *rows, *answers, *scratch;
	int err = 0;

	if (req->in_size != req->arg * row || req->out_size != req->arg * answer)
		return lakeml_fail(req, -EINVAL,
				   "the buffers do not fit the model, which has %u inputs and %u outputs",
				   net->inputs, net->outputs);
	rows = kvmalloc(chunk * (row + answer) + lakeml_engine_scratch(&model->engine, chunk),
			GFP_KERNEL);
	if (!rows)
		return -ENOMEM;
	answers = rows + chunk * row;
	scratch = answers + chunk * answer;

	for (done = 0; done < req->arg && !err; done += count) {
		count = min_t(size_t, req->arg - done, chunk);
		if (copy_from_user(rows, u64_to_user_ptr(req->in + done * row), count * row)) {
			err = -EFAULT;
			break;
		}
		lakeml_engine_infer(&model->engine, rows, count, answers, scratch);
		if (copy_to_user(u64_to_user_ptr(req->out + done * answer), answers, count * answer))
			err = -EFAULT;
		else if (!lakeml_relax())
			err = -EINTR;
	}
	kvfree(rows);
	req->result = model->generation;
	return err;
}

// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The low level: squares some numbers on the GPU, through the CUDA driver's own calls. */
#include "example.h"

#define COUNT 8

static const char ptx[] =
	".version 7.0\n.target sm_50\n.address_size 64\n"
	".visible .entry square(.param .u64 numbers) {\n"
	"	.reg .u32 index, value;\n"
	"	.reg .u64 at, offset;\n"
	"	ld.param.u64 at, [numbers];\n"
	"	mov.u32 index, %tid.x;\n"
	"	mul.wide.u32 offset, index, 4;\n"
	"	add.u64 at, at, offset;\n"
	"	ld.global.u32 value, [at];\n"
	"	mul.lo.u32 value, value, value;\n"
	"	st.global.u32 [at], value;\n"
	"	ret;\n"
	"}\n";

static int square(struct lakeml_remote *how, struct lakeml_buffer *image, struct lakeml_buffer *numbers,
		  struct lakeml_buffer *params)
{
	u64 module = 0, stream = 0, address = 0, function;
	int err = lakeml_cuModuleLoadData(how, &module, image);

	err = err ?: lakeml_cuModuleGetFunction(how, &function, module, "square");
	err = err ?: lakeml_cuStreamCreate(how, &stream, 0);
	err = err ?: lakeml_cuMemAlloc(how, &address, numbers->size);
	*(u64 *)params->data = address;
	err = err ?: lakeml_cuMemcpyHtoDAsync(how, address, numbers, stream);
	err = err ?: lakeml_cuLaunchKernel(how, function, 1, 1, 1, COUNT, 1, 1, 0, stream, params);
	err = err ?: lakeml_cuStreamSynchronize(how, stream);
	err = err ?: lakeml_cuMemcpyDtoH(how, numbers, address);
	if (address)
		lakeml_cuMemFree(how, address);
	if (stream)
		lakeml_cuStreamDestroy(how, stream);
	if (module)
		lakeml_cuModuleUnload(how, module);
	return err;
}

/* Prints the squares of 0 to 7 and the GPU's utilisation, or CUDA's error: 100 without a GPU. */
int cuda_show(struct seq_file *out, void *unused)
{
	struct lakeml_remote *how = LAKEML_WITHIN(TIMEOUT_US);
	struct lakeml_buffer *image = lakeml_buffer_get(sizeof(ptx)), *params = lakeml_buffer_get(sizeof(u64));
	struct lakeml_buffer *numbers = lakeml_buffer_get(COUNT * sizeof(u32));
	int err = image && params && numbers ? lakeml_cuInit(how, 0) : -ENOMEM, i;
	u64 device, context, busy;

	err = err ?: lakeml_cuDeviceGet(how, &device, 0);
	err = err ?: lakeml_cuDevicePrimaryCtxRetain(how, &context, device);
	if (!err) {
		memcpy(image->data, ptx, sizeof(ptx));
		for (i = 0; i < COUNT; i++)
			((u32 *)numbers->data)[i] = i;
		err = lakeml_cuCtxSetCurrent(how, context) ?: square(how, image, numbers, params);
		lakeml_cuDevicePrimaryCtxRelease(how, device);
	}
	err = err ?: lakeml_nvmlDeviceGetUtilizationRates(how, 0, &busy, NULL);
	for (i = 0; !err && i < COUNT; i++)
		seq_printf(out, "%u ", READ_ONCE(((u32 *)numbers->data)[i]));
	if (!err)
		seq_printf(out, "at %llu%%\n", busy);
	else if (err > 0)
		seq_printf(out, "CUDA error %d\n", err);
	lakeml_buffer_put(image);
	lakeml_buffer_put(params);
	lakeml_buffer_put(numbers);
	return min(err, 0);
}

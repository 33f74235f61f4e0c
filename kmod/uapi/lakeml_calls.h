/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The remoted calls. Each line gives the stub lakeml_NAME(), and tells the worker how to hand the
 * call to the method, or the CUDA function, of that name. A call keeps its number for good.
 *
 *   argument		in the stub			to the handler
 *   VALUE(x)		u64				the number
 *   HANDLE(x)		u64, from a NEW			the object, if this worker made it; or 0
 *   ENDS(x)		the same			the same, and it is forgotten
 *   TEXT(x)		const char *			the bytes
 *   READS(x)		struct lakeml_buffer *		its memory, where it lies
 *   WRITES(x)		struct lakeml_buffer *		the same
 *   SIZE(x)		-				the size of buffer x
 *   PARAMS(x)		struct lakeml_buffer *		a launch's parameters, each in 8 bytes
 *
 *			in the stub			from the handler
 *   RESULT(x)		u64 *				a number
 *   NEW(x)		u64 *				an object
 *   LENGTH(x)		u64 *x_length			the bytes that it wrote to buffer x
 */
#ifndef _UAPI_LAKEML_CALLS_H
#define _UAPI_LAKEML_CALLS_H

#define LAKEML_CALLS(CALL) \
	CALL(1, ping, VALUE(padding), RESULT(heard_ns)) \
	CALL(2, utilization, RESULT(millionths)) \
	CALL(3, load_model, TEXT(model), TEXT(source), WRITES(reason), LENGTH(reason)) \
	CALL(4, stage, READS(data), NEW(staged)) \
	CALL(5, unstage, ENDS(staged)) \
	CALL(6, predict, TEXT(model), READS(rows), VALUE(count), VALUE(row_format), WRITES(scores), \
	     VALUE(score_format), LENGTH(scores)) \
	CALL(7, classify, TEXT(model), TEXT(columns), READS(rows), HANDLE(staged), WRITES(decisions), \
	     RESULT(head)) \
	CALL(8, knn, READS(references), HANDLE(staged), READS(queries), VALUE(width), VALUE(k), \
	     WRITES(nearest)) \
	CALL(9, aes_gcm, WRITES(records)) \
	CALL(32, cuInit, VALUE(flags)) \
	CALL(33, cuDeviceGetCount, RESULT(count)) \
	CALL(34, cuDeviceGet, NEW(device), VALUE(ordinal)) \
	CALL(35, cuDevicePrimaryCtxRetain, NEW(context), HANDLE(device)) \
	CALL(36, cuDevicePrimaryCtxRelease, HANDLE(device)) \
	CALL(37, cuCtxSetCurrent, HANDLE(context)) \
	CALL(38, cuCtxSynchronize) \
	CALL(39, cuModuleLoadData, NEW(module), READS(image)) \
	CALL(40, cuModuleUnload, ENDS(module)) \
	CALL(41, cuModuleGetFunction, NEW(function), HANDLE(module), TEXT(name)) \
	CALL(42, cuMemAlloc, RESULT(address), VALUE(size)) \
	CALL(43, cuMemFree, VALUE(address)) \
	CALL(44, cuMemcpyHtoD, VALUE(to), READS(from), SIZE(from)) \
	CALL(45, cuMemcpyDtoH, WRITES(to), VALUE(from), SIZE(to)) \
	CALL(46, cuMemcpyHtoDAsync, VALUE(to), READS(from), SIZE(from), HANDLE(stream)) \
	CALL(47, cuMemcpyDtoHAsync, WRITES(to), VALUE(from), SIZE(to), HANDLE(stream)) \
	CALL(48, cuLaunchKernel, HANDLE(function), VALUE(grid_x), VALUE(grid_y), VALUE(grid_z), \
	     VALUE(block_x), VALUE(block_y), VALUE(block_z), VALUE(shared_bytes), HANDLE(stream), \
	     PARAMS(params)) \
	CALL(49, cuStreamCreate, NEW(stream), VALUE(flags)) \
	CALL(50, cuStreamSynchronize, HANDLE(stream)) \
	CALL(51, cuStreamDestroy, ENDS(stream)) \
	CALL(64, nvmlDeviceGetUtilizationRates, VALUE(index), RESULT(gpu), RESULT(memory))

/* Pastes a prefix onto each of up to 12 arguments. */
#define LAKEML_EACH(p, ...)	LAKEML_EACH_(p, ##__VA_ARGS__, END, END, END, END, END, END, END, END, END, \
					     END, END, END)
#define LAKEML_EACH_(p, a, b, c, d, e, f, g, h, i, j, k, l, ...) \
	p##a p##b p##c p##d p##e p##f p##g p##h p##i p##j p##k p##l

#define LAKEML_CALL_NUMBER(number, name, ...)	LAKEML_CALL_##name = number,
enum lakeml_call_number { LAKEML_CALLS(LAKEML_CALL_NUMBER) };

#endif

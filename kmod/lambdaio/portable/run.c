// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The state of one run, for both the interpreter and native code. */
#include "sbpf.h"

#define BUDGET		(1 << 24)	/* the base of the default, which grows with each byte */
#define BUDGET_A_BYTE	64
#define SLICE_WORK	(1 << 23)	/* instructions between two calls of relax, at the most */

void sbpf_prepare(struct sbpf_run *run, const struct sbpf_program *program, u8 *stack, void *output,
		  size_t out_size, const void *input, size_t in_size)
{
	u64 sizes[SBPF_REGIONS] = { SBPF_FRAME, out_size, in_size, program->image->data_size };
	u32 region, order;

	*run = (struct sbpf_run){
		.args = { LAKEML_SBPF_ADDRESS(LAKEML_SBPF_OUTPUT), LAKEML_SBPF_ADDRESS(LAKEML_SBPF_INPUT), in_size },
		.base = { stack, output, (u8 *)input, (u8 *)program->data },
		.budget = program->image->budget ?: BUDGET + BUDGET_A_BYTE * ((u64)in_size + out_size),
		.slice = SLICE_WORK / program->count,
	};
	run->left = run->budget;
	for (region = 0; region < SBPF_REGIONS; region++)
		for (order = 0; order < 4; order++)
			run->limits[region][order] = sizes[region] >> order ? sizes[region] - (1 << order) + 1 : 0;
	memset(stack, 0, SBPF_FRAME);
}

/* Charge the budget for the edge that ran out of fuel. Returns the new fuel, or -1 if the run must end. */
s64 sbpf_refuel(struct sbpf_run *run)
{
	u64 more = lakeml_min(run->left, run->slice);

	if (!more || (run->relax && !run->relax(run->context))) {
		run->error = more ? -EINTR : -ETIME;
		return -1;
	}
	run->left -= more;
	return more - 1;
}

u8 *sbpf_translate(struct sbpf_run *run, u64 address, u64 bytes, bool write)
{
	u32 region;

	for (region = 0; region < (write ? SBPF_WRITABLE : SBPF_REGIONS); region++) {
		u64 offset = address - LAKEML_SBPF_ADDRESS(region), size = run->limits[region][0];

		if (offset < size && bytes <= size - offset)
			return run->base[region] + offset;
	}
	return NULL;
}

const char *sbpf_reason(int error)
{
	switch (-error) {
	case ERANGE:
		return "the access is out of bounds, or writes to what is read-only";
	case ETIME:
		return "the budget of loops and calls is spent";
	case ELOOP:
		return "calls are nested more than 7 deep";
	default:
		return "the run was interrupted";
	}
}

/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#include <linux/seq_file.h>

#include "lakeml_registry.h"
#include "lakeml_remote.h"

/* Generous, so that it also works in an emulated guest. */
#define TIMEOUT_US 60000000

int predict_show(struct seq_file *out, void *unused);
int batches_show(struct seq_file *out, void *unused);
int cuda_show(struct seq_file *out, void *unused);
int event_set(void *unused, u64 value);
int batches_init(void);
void batches_exit(void);

# SPDX-License-Identifier: GPL-2.0
obj-m += lakeml_worker.o
lakeml_worker-y := $(addprefix remote/, main.o link.o netlink.o service.o batcher.o rows.o gcm.o)
lakeml_worker-y += $(addprefix remote/portable/, region.o calls.o stubs.o usage.o chooser.o search.o relay.o contest.o)

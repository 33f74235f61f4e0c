# SPDX-License-Identifier: GPL-2.0
ifdef CONFIG_BLK_DEV_DM
obj-m += lakeml_mirror.o
lakeml_mirror-needs := lakeml_worker
lakeml_mirror-y := $(addprefix blockio/, table.o mirror.o hedge.o write.o sync.o replica.o batch.o portable/tracker.o)
endif

obj-m += lakeml_standin.o
lakeml_standin-y := blockio/standin.o blockio/portable/ssd.o

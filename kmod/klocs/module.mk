# SPDX-License-Identifier: GPL-2.0
ifeq ($(CONFIG_X86_64)$(CONFIG_NUMA),yy)
obj-m += lakeml_klocs.o
lakeml_klocs-y := $(addprefix klocs/, main.o enable.o pool.o kmap.o objects.o calls.o events.o place.o)
lakeml_klocs-y += $(addprefix klocs/, tick.o move.o portable/heat.o portable/kinds.o)
lakeml_klocs-y += $(addprefix klocs/, predict.o portable/reuse.o portable/break_even.o)
endif

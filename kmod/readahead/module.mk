# SPDX-License-Identifier: GPL-2.0
obj-m += lakeml_readahead.o
lakeml_readahead-y := $(addprefix readahead/, main.o settings.o events.o log.o streams.o opens.o \
	portable/window.o portable/outcomes.o)

# SPDX-License-Identifier: GPL-2.0
obj-m += lakeml_readahead.o
lakeml_readahead-y := $(addprefix readahead/, main.o settings.o events.o log.o streams.o opens.o \
	portable/window.o portable/outcomes.o)

ifdef CONFIG_MEMCG
obj-m += lakeml_prefetch.o
lakeml_prefetch-y := $(addprefix readahead/prefetch/, main.o settings.o scope.o events.o queue.o files.o)
lakeml_prefetch-y += $(addprefix readahead/prefetch/, decide.o fetch.o limits.o health.o)
lakeml_prefetch-y += $(addprefix readahead/portable/, prefetch.o candidates.o ledger.o chance.o)
endif

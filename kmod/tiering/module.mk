# SPDX-License-Identifier: GPL-2.0
ifdef CONFIG_X86_64
obj-m += lakeml_tiering.o
lakeml_tiering-needs := lakeml_agents
lakeml_tiering-y := $(addprefix tiering/, main.o scan.o place.o move.o agent.o portable/pages.o portable/placement.o)
endif

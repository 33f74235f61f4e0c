# SPDX-License-Identifier: GPL-2.0
obj-m += lakeml_wave.o
lakeml_wave-needs := lakeml_agents
lakeml_wave-y := $(addprefix wave/, main.o member.o portable/gate.o)

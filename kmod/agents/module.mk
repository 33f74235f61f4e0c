# SPDX-License-Identifier: GPL-2.0
obj-m += lakeml_agents.o
lakeml_agents-y := $(addprefix agents/, device.o enclave.o link.o)

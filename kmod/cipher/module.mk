# SPDX-License-Identifier: GPL-2.0
obj-m += lakeml_cipher.o
lakeml_cipher-needs := lakeml_worker
lakeml_cipher-y := cipher/main.o

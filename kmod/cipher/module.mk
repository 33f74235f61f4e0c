# SPDX-License-Identifier: GPL-2.0
obj-m += lakeml_cipher.o
lakeml_cipher-y := cipher/main.o

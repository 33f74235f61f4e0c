#!/bin/sh
# SPDX-License-Identifier: GPL-2.0
# Builds the modules in this folder so that the failure of one does not stop the others.
#
#   build.sh HEADERS MODULE... [VARIABLE=VALUE...]
#
# Afterwards each MODULE has either MODULE.built beside MODULE.ko, or MODULE.failed with make's
# output. That output is empty if the kernel's configuration rules the module out. The core, lakeml,
# is always built, and so is any module that a MODULE needs: if that one fails, MODULE fails with its
# errors. The exit status is 0 whichever modules fail.
headers=$1
shift
# DKMS adds variables for make, such as the compiler of a kernel that clang has built.
variables=
for argument; do
	shift
	case $argument in
	*=*) variables="$variables $argument" ;;
	*) set -- "$@" "$argument" ;;
	esac
done
cd "$(dirname "$0")" || exit

# BPF programs can call the core only if it has BTF, which takes pahole and the kernel's vmlinux. Without
# those this fails or makes none, and btf.log says why. The core is then built like the other modules.
if [ ! -e lakeml.built ]; then
	make -s -j"$(nproc)" -C "$headers" M="$PWD" $variables LAKEML_MODULES=lakeml modules >btf.log 2>&1 ||
		rm -f lakeml.ko
fi

# Modules that were built before take part too, so that Module.symvers keeps their symbols.
# Nothing reads the other modules' BTF.
build() {
	earlier=
	for marker in *.built; do
		[ ! -e "$marker" ] || earlier="$earlier ${marker%.built}"
	done
	make -s -j"$(nproc)" -C "$headers" M="$PWD" CONFIG_DEBUG_INFO_BTF_MODULES= $variables \
		LAKEML_MODULES="lakeml $earlier $*" modules >build.log 2>&1
}

record() {
	if [ -e "$1.ko" ]; then
		rm -f "$1.failed"
		: >"$1.built"
	else
		: >"$1.failed"
	fi
}

if build "$@"; then
	for module in lakeml "$@"; do
		record "$module"
	done
	exit 0
fi
for module in lakeml "$@"; do
	if [ "$module" != lakeml ] && [ ! -e lakeml.built ]; then
		cp lakeml.failed "$module.failed"
	elif build "$module"; then
		record "$module"
	else
		cp build.log "$module.failed"
	fi
done
# A build that failed may have removed Module.symvers.
[ ! -e lakeml.built ] || build
exit 0

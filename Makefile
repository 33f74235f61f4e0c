# Every target installs what it lacks, and says so first.
PYTHON ?= /usr/bin/python3
BIN := .venv/bin
ENGINE := $(wildcard kmod/portable/* kmod/*/portable/* kmod/uapi/* lakeml/*/_build.py \
	lakeml/*/native/* lakeml/subsystems/_builders.py lakeml/subsystems/*/native/*)

.PHONY: demo test test-all test-debug fuzz soak lint setup packages

demo: setup
	$(BIN)/lakeml run experiment=mllb

test: setup
	@scripts/install-packages libclang-rt-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user xfsprogs \
		openssh-client libwrap0 systemd dkms procps
	LAKEML_TEST_SKIPS=fail $(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

test-all:
	$(MAKE) test ARGS="-m 'slow or not slow' $(ARGS)"

test-debug: .venv/installed
	@scripts/install-packages flex bison bc pahole libelf-dev
	$(BIN)/lakeml setup --debug-kernel
	LAKEML_TEST_KERNELS=debug $(MAKE) test ARGS="tests/kernel -m 'not slow or debug_too' $(ARGS)"

# For each parser, and for each kernel.
fuzz: SECONDS ?= 600
soak: SECONDS ?= 1800

fuzz: setup
	@scripts/install-packages libclang-rt-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz.fuzzers $(SECONDS) $(ARGS)

soak:
	LAKEML_TEST_SOAK_SECONDS=$(SECONDS) $(MAKE) test-all ARGS="tests/kernel/test_soak.py -rP $(ARGS)"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@scripts/install-packages sparse
	$(BIN)/python scripts/check_modules.py

setup: .venv/installed
	@$(BIN)/lakeml setup

packages:
	@scripts/install-packages python3-venv python3-dev git

.venv/installed: pyproject.toml constraints.txt $(ENGINE) | packages
	@echo "Installing lakeml and its Python packages into .venv (about 6 GB, most of it PyTorch)"
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench,dev]' \
		--config-settings editable_mode=compat
	@touch $@

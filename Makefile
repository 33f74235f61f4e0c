# Every target installs what it lacks, and says so first.
PYTHON ?= /usr/bin/python3
BIN := .venv/bin
ENGINE := $(wildcard kmod/portable/* kmod/*/portable/* kmod/uapi/* lakeml/*/_build.py \
	lakeml/*/native/* lakeml/subsystems/_builders.py lakeml/subsystems/*/native/*)

.PHONY: demo test test-all lint setup packages

demo: setup
	$(BIN)/lakeml run experiment=mllb

test: setup
	@scripts/install-packages libclang-rt-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user xfsprogs \
		openssh-client libwrap0 systemd dkms
	LAKEML_TEST_SKIPS=fail $(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

test-all:
	$(MAKE) test ARGS="-m 'slow or not slow' $(ARGS)"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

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

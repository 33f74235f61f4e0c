# Every target installs what it lacks, and says so first.
# uv downloads such a Python if this machine has none.
PYTHON ?= >=3.11,<3.14
BIN := .venv/bin
ENGINE := $(wildcard kmod/portable/*.[ch] kmod/portable/*/* kmod/*/portable/* kmod/uapi/* lakeml/*/_build.py \
	lakeml/*/native/* lakeml/subsystems/_builders.py lakeml/subsystems/*/native/*)
INPUTS := pyproject.toml constraints.txt $(ENGINE)
TEST_PACKAGES := git clang libclang-rt-dev gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user \
	openssh-client systemd dkms procps gpg gpg-agent libbpf1 xz-utils

.PHONY: demo test test-live test-all test-debug fuzz soak lint docs setup preflight demo-guest

# The guest is fetched while the Python packages are installed.
demo: preflight
	@$(MAKE) --no-print-directory -j2 .venv/lakeml-installed demo-guest
	$(BIN)/lakeml run experiment=mllb

test: setup
	@scripts/install-packages $(TEST_PACKAGES)
	LAKEML_TEST_SKIPS=fail $(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

test-live:
	$(MAKE) test ARGS="-m live -n0 $(ARGS)"

test-all:
	$(MAKE) test ARGS="-m 'slow or not slow' $(ARGS)"

test-debug: .venv/installed
	@scripts/install-packages flex bison bc pahole libelf-dev xz-utils
	$(BIN)/lakeml setup --debug-kernel
	LAKEML_TEST_KERNELS=debug $(MAKE) test ARGS="tests/kernel -m 'not slow or debug_too' $(ARGS)"

# For each parser, and for each kernel.
fuzz: SECONDS ?= 600
soak: SECONDS ?= 1800

fuzz: .venv/installed
	@scripts/install-packages clang libclang-rt-dev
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

# Writes the generated reference pages, and builds the manual into build/site.
# With ARGS=--check it writes no page, and fails if one is out of date.
docs: .venv/installed
	$(BIN)/python -m scripts.reference $(ARGS)
	$(BIN)/mkdocs build --strict

setup: .venv/installed
	@$(BIN)/lakeml setup

# Until lakeml is installed, its modules that need only the standard library run from the clone.
preflight: | $(BIN)/python
	@PYTHONPATH=. $(BIN)/python scripts/prepare_demo.py check

demo-guest:
	@PYTHONPATH=. $(BIN)/python scripts/prepare_demo.py fetch

$(BIN)/python:
	@scripts/install-packages
	@scripts/uv venv --quiet --allow-existing --python '$(PYTHON)' .venv

.venv/lakeml-installed: $(INPUTS) | preflight
	@echo "Installing lakeml and its Python packages into .venv (3 GB to download, most of it PyTorch)"
	@scripts/uv pip install --quiet --python .venv --constraint constraints.txt --editable . \
		--reinstall-package lakeml-linux --config-settings-package lakeml-linux:editable_mode=compat
	@touch $@

# A guest cannot write bytecode, and would compile it again for each command.
.venv/installed: .venv/lakeml-installed
	@echo "Installing the packages for tests, benchmarks and the manual into .venv"
	@scripts/uv pip install --quiet --python .venv --constraint constraints.txt --compile-bytecode \
		--requirements pyproject.toml --extra bench --extra dev
	@touch $@

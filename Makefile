# `make report` and `make test` set up their own .venv, with or without a GPU.
# To use an environment that you already have instead: make test VENV="$CONDA_PREFIX" INSTALL=no
# Beside a torch built for CUDA 12, add DEV=dev-cu12.

PYTHON ?= python3
VENV ?= .venv
INSTALL ?= yes
TORCH ?= torch==2.13.0
DEV ?= dev
ARGS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
# A file in the environment records each extra that is installed.
needs = $(if $(filter yes,$(INSTALL)),$(VENV)/.topklab-$(1))

# A second environment, with the oldest CUDA and the oldest release of each dependency that pyproject.toml allows.
OLDEST ?= .venv-oldest
OLDEST_EXTRAS := report nvrtc-cu12 test

.PHONY: report test oldest lint lab notebooks logits
.PRECIOUS: $(VENV)/.topklab-%

report: $(call needs,report)
	$(BIN)/python -m topklab report $(ARGS)

test: $(call needs,$(DEV))
	$(BIN)/python -m pytest -n auto --maxprocesses 8 $(ARGS)

# Its kernel cache starts empty, so that every kernel really meets the old compiler.
oldest: $(OLDEST)/.topklab
	rm -rf $(OLDEST)/kernel-cache
	TOPKLAB_CACHE=$(abspath $(OLDEST))/kernel-cache $(OLDEST)/bin/python -m pytest -n 2 tests/test_install.py $(ARGS)

lint: $(call needs,$(DEV))
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	find topklab tests examples -name '*.cu' -o -name '*.cuh' -o -name '*.h' | xargs $(BIN)/clang-format --dry-run --Werror

lab: $(call needs,workbench)
	$(BIN)/python -m topklab lab notebooks $(ARGS)

notebooks: $(call needs,report)
	$(BIN)/python notebooks/refresh.py $(ARGS)

logits: $(call needs,logits)
	$(BIN)/python data/make_logits.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "topklab needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

$(OLDEST)/.topklab: pyproject.toml .ci/lower_bounds.py
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python .ci/lower_bounds.py $(OLDEST_EXTRAS) > $(OLDEST)/requirements.txt
	$(OLDEST)/bin/python -m pip --disable-pip-version-check install --quiet --no-compile \
		'$(TORCH)' --requirement $(OLDEST)/requirements.txt --editable .
	touch $@

# torch is asked for by version, so that neither a new release nor another package changes it.
$(VENV)/.topklab-%: pyproject.toml | $(BIN)/python
	$(PIP) install --quiet '$(TORCH)' --editable '.[$*]'
	touch $@

# `make report` and `make test` set up their own .venv, with or without a GPU.
# To use an environment that you already have instead: make test VENV="$CONDA_PREFIX" INSTALL=no

PYTHON ?= python3
VENV ?= .venv
INSTALL ?= yes
TORCH ?= torch==2.13.0
ARGS ?=

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
# A file in the environment records each extra that is installed.
needs = $(if $(filter yes,$(INSTALL)),$(VENV)/.topklab-$(1))

.PHONY: report test lint lab notebooks logits
.PRECIOUS: $(VENV)/.topklab-%

report: $(call needs,report)
	$(BIN)/python -m topklab report $(ARGS)

test: $(call needs,dev)
	$(BIN)/python -m pytest -n auto --maxprocesses 8 $(ARGS)

lint: $(call needs,dev)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	find topklab tests examples -name '*.cu' -o -name '*.cuh' -o -name '*.h' | xargs $(BIN)/clang-format --dry-run --Werror

lab: $(call needs,workbench)
	$(BIN)/jupyter lab notebooks

notebooks: $(call needs,report)
	$(BIN)/python notebooks/refresh.py $(ARGS)

logits: $(call needs,logits)
	$(BIN)/python data/make_logits.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "topklab needs Python 3.11 or later: set PYTHON")'
	$(PYTHON) -m venv $(VENV)

# torch is asked for by version, so that neither a new release nor another package changes it.
$(VENV)/.topklab-%: pyproject.toml | $(BIN)/python
	$(PIP) install --quiet '$(TORCH)' --editable '.[$*]'
	touch $@

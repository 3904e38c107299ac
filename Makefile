PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip
INSTALL := $(PIP) install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/pytest --maxprocesses 8 --dist loadfile --no-loadscope-reorder

.PHONY: demo quick test lint wheel bytecode soak

demo: .venv/core
	$(BIN)/studyctl run manifests/quickstart.yaml

quick: .venv/dev
	$(PYTEST) --numprocesses auto -m "not slow and not soak"

# One worker more than cores, since the tests of Slurm and of hangs mostly wait.
test: .venv/dev
	$(PYTEST) --numprocesses $$(($$(getconf _NPROCESSORS_ONLN) + 1))

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

wheel: .venv/dev
	.ci/wheel

# Compiles the modules that the tests import, once rather than in each of their workers.
bytecode: .venv/dev
	$(BIN)/pytest --collect-only -qqq

soak: .venv/dev
	$(BIN)/pytest -m soak

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ .venv/core

PYTHON ?= python3
BIN := .venv/bin
# Three workers mostly wait for real time: see WAITING in tests/conftest.py.
WORKERS ?= $(shell $(PYTHON) -c 'import os; print(min(8, os.cpu_count() + 3))')
# pip compiles every package that it installs, except an editable one.
COMPILE := $(BIN)/python -m compileall -q src

.PHONY: drill test lint bench

drill: .venv/installed
	$(BIN)/fleetdrill run quarterly

test: .venv/installed-dev
	$(BIN)/pytest -n $(WORKERS) --dist loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python benchmarks/run.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(COMPILE)
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(COMPILE)
	touch $@ .venv/installed

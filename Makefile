PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint benchmarks

demo: .venv/installed  ## one workload under easy and under elastic, side by side
	PATH="$(CURDIR)/$(BIN):$$PATH" marea run examples/demo.toml --policy easy --policy elastic

test: .venv/installed-dev  ## every test
	$(BIN)/pytest

quick: .venv/installed-dev  ## the tests that start no job and read no large log
	$(BIN)/pytest -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[mpich]"
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[mpich,dev]"
	touch $@

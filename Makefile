PYTHON ?= python3
BIN := .venv/bin
BENCHMARKS ?= $(filter-out figures,$(basename $(notdir $(wildcard benchmarks/*.py))))

.PHONY: demo test quick lint benchmarks

demo: .venv/installed  ## one workload under easy and under elastic, side by side
	$(BIN)/marea demo

test: .venv/installed-dev  ## every test; three files at a time, since the live ones mostly wait
	$(BIN)/pytest -n 3 --dist loadfile $(PYTEST_FLAGS)

quick: .venv/installed-dev  ## the tests that start no job and read no large log
	$(BIN)/pytest -n 2 -m "not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/installed-dev  ## every figure in docs/figures.md; takes hours
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

.venv/installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[mpich]"
	$(BIN)/python -m compileall -q src
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable ".[mpich,dev]"
	touch $@

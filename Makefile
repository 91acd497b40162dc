PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Tests run two at a time, so each keeps to one thread.
PYTEST := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal
# A folder of real data sets for `make bench`; `python -m scripts.build_benchmark_data` makes one.
DATA ?=
# Pages for `make outputs`, such as "README reading"; by default, all.
PAGES ?=
# `make test-some` takes slow tests in an order that KEY decides, and starts none after MINUTES.
KEY ?= $(shell git rev-parse HEAD) $(VENV)
MINUTES ?= 4
MANUAL := tests/test_docs.py::test_a_page_shows_what_its_code_gives

.PHONY: demo test test-manual test-some test-all lint docs outputs notebooks bench

demo: $(VENV)/.installed
	$(BIN)/python examples/quickstart.py

test: $(VENV)/.installed-test
	$(PYTEST) -m "not slow"

test-manual: $(VENV)/.installed-test
	$(PYTEST) $(MANUAL)

test-some: $(VENV)/.installed-dev
	$(PYTEST) -m slow --deselect $(MANUAL) --shuffle="$(KEY)" --minutes=$(MINUTES)

test-all: $(VENV)/.installed-dev
	$(PYTEST)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/.installed-docs
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build

outputs: $(VENV)/.installed-test
	$(BIN)/python -m scripts.manual $(PAGES)

notebooks: $(VENV)/.installed-test
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/jupyter-execute --inplace examples/*.ipynb

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.accuracy $(if $(DATA),--data "$(DATA)")
	$(BIN)/python -m benchmarks.speed $(if $(DATA),--data "$(DATA)")
	$(BIN)/python -m benchmarks.scale

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.PRECIOUS: $(VENV)/.installed-%
$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

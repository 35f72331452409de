# Every target does its own set-up. `make PYTHON=python3.13 test` chooses the interpreter.
BIN := .venv/bin
PYTEST := $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -ra

.PHONY: demo test test-all lint adapter

demo: adapter
	@$(BIN)/matrixlog demo

test: .venv/dev.stamp adapter
	$(PYTEST) -m "not sweep" $(ARGS)

test-all: .venv/dev.stamp adapter
	$(PYTEST) $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

adapter: .venv/base.stamp
	@sh scripts/ensure-adapter.sh $(BIN)/python

$(BIN)/pip:
	@sh scripts/make-venv.sh $(PYTHON)

.venv/base.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable . pytest
	@touch $@

.venv/dev.stamp: .venv/base.stamp
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

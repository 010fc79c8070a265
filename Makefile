PYTHON ?= python3
BIN := .venv/bin
STORES ?= sqlite postgres redis

.PHONY: test test-slow demo demo-serve lint bench crash-test

test: .venv/test.installed
	$(BIN)/python -m pytest -q -n 3 --dist worksteal -m "not slow"

test-slow: .venv/test.installed
	$(BIN)/python -m pytest -q -n 3 --dist worksteal -m slow

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py

demo-serve: .venv/demo.installed
	$(BIN)/python examples/demo.py --serve

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict webhook_guard

bench: .venv/bench.installed
	$(BIN)/python -m benchmarks $(ARGS)

crash-test: .venv/test.installed
	echo $(STORES) | xargs -n 1 -P 3 $(BIN)/python -m tests.crash --kills 334 $(ARGS) --store

.PRECIOUS: .venv/%.installed
.venv/%.installed: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

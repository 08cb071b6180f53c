PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests mostly wait for other processes, so more workers than cores pay off.
WORKERS ?= 4
TYPES := $(wildcard broker/cordwood/*/*.pxd)
COMPILED := $(TYPES) $(TYPES:.pxd=.py) $(wildcard broker/cordwood/*/*.pyx broker/cordwood/records/kernel/*)
BUILD_INPUTS := pyproject.toml setup.py $(COMPILED)

.PHONY: demo test test-slow test-faults test-chaos simulate lint fuzz bench install compile clean

demo: install
	$(BIN)/cordwood demo

test: $(VENV)/.developing
	$(BIN)/pytest -n $(WORKERS) --dist loadgroup -rs -m 'not slow' $(ARGS)

test-slow: $(VENV)/.developing
	$(BIN)/pytest -n 2 --dist loadgroup -rs -m slow $(ARGS)

test-faults: $(VENV)/.developing
	FAULT_ROUNDS=10 $(BIN)/pytest -n $(WORKERS) --timeout 0 tests/broker/storage tests/broker/test_model.py

test-chaos: $(VENV)/.developing
	CHAOS_SEEDS=1,2,3,4,5 CHAOS_STEPS=60 $(BIN)/pytest -s --timeout 0 tests/cluster/test_chaos.py

simulate: $(VENV)/.developing
	PYTHONPATH=tests $(BIN)/python -m simulation $(ARGS)

lint: $(VENV)/.developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.developing
	$(BIN)/python bench/run.py $(ARGS)

fuzz: $(VENV)/.fuzzing
	$(BIN)/python fuzz/run.py $(ARGS)

install: $(VENV)/.installed

# Only what has changed. Any other target would install afresh.
compile:
	$(BIN)/python setup.py --quiet build_ext --inplace
	@touch $(VENV)/.installed $(VENV)/.developing

clean:
	rm -rf $(VENV) .cache build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Cordwood needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.fuzzing: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[fuzz]'
	@touch $@ $(VENV)/.installed

$(VENV)/.developing: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[test,lint]'
	@touch $@ $(VENV)/.installed

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
STACKS := $(patsubst tests/stacks/requirements/%.txt,.venv-stacks/%/.built,$(wildcard tests/stacks/requirements/*.txt))

.PHONY: demo test test-slow test-stacks bench lint format

demo: $(VENV)/.package
	$(BIN)/otr demo

test: $(VENV)/.tools
	$(BIN)/pytest -n auto

test-slow: $(VENV)/.tools
	$(BIN)/pytest -n auto -m slow

test-stacks: $(VENV)/.tools $(STACKS)
	$(BIN)/pytest -n auto -m stacks

bench: $(VENV)/.tools
	$(BIN)/python -m pip install --quiet --disable-pip-version-check reeltime==1.0.0
	$(BIN)/python -m tests.benchmarks.recording

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(VENV)/.tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.tools: pyproject.toml tests/requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable . --requirement tests/requirements.txt
	touch $@ $(VENV)/.package

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# Agent stacks whose pins conflict. `otr run` loads the package by its path, so they need no copy of it.
.venv-stacks/%/.built: tests/stacks/requirements/%.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --requirement $<
	touch $@

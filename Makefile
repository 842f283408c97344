PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
REAL_PYTHON ?= $(BIN)/python
STACKS := $(patsubst tests/stacks/requirements/%.txt,.venv-stacks/%/.built,$(wildcard tests/stacks/requirements/*.txt))
NODE_PACKAGES := .venv-stacks/node/.built
NPM_INSTALL := npm install --silent --no-package-lock --no-audit --no-fund --no-update-notifier --ignore-scripts
PRELOAD := otel_agent_replay/bridge/node
BENCHMARKS ?= $(basename $(notdir $(shell grep -l __main__ tests/benchmarks/*.py)))
MANIFEST := collector-config/distribution/manifest.yaml
# Named by the manifest's content, since a checkout changes its date and the build is long.
COLLECTOR := .tools/collector/.built-$(firstword $(shell cksum $(MANIFEST)))

.PHONY: demo bytecode test test-slow test-stacks test-node test-real test-services test-collector test-semantic test-scale
.PHONY: environments collector bench docs lint lint-js format

demo: $(VENV)/.package
	$(BIN)/otr demo

# An editable install has none, and a replay writes none, so each replay would compile the player again.
bytecode: $(VENV)/.tools
	$(BIN)/python -m compileall -q otel_agent_replay

test: bytecode
	$(BIN)/pytest -n auto --dist worksteal

test-slow: bytecode
	$(BIN)/pytest -n auto --dist worksteal -m 'slow and not node_packages'

test-stacks: $(VENV)/.tools $(STACKS)
	$(BIN)/pytest -n auto --dist worksteal -m stacks

test-node: bytecode $(NODE_PACKAGES)
	$(BIN)/pytest -n auto --dist worksteal -m node_packages tests/bridge tests/mutations

# For a few cases, on another Python: make test-real CASES='aider dspy' REAL_PYTHON=python3.12
test-real: bytecode
	REAL_PYTHON='$(REAL_PYTHON)' $(BIN)/pytest -n auto -m real \
		$(if $(CASES),$(CASES:%='tests/real/test_public_software.py::test_it_replays[%]'),tests/real tests/end_to_end/test_jobs.py)

# Each service is recorded once, by one worker. To keep what it recorded: make test-services OPTIONS='--basetemp DIR'
test-services: bytecode
	$(BIN)/pytest -n 2 --dist loadscope --verbose -m services tests/services $(OPTIONS)

test-collector: $(VENV)/.tools $(COLLECTOR)
	$(BIN)/pytest -n auto -m collector

test-semantic: .venv-stacks/semantic/.built
	.venv-stacks/semantic/bin/pytest -m semantic tests/diff/test_local_models.py

test-scale: .venv-stacks/scale/.built $(COLLECTOR) .tools/seaweedfs/bin/weed
	.venv-stacks/scale/bin/pytest -m scale tests/scale

# What the later tests must download first.
environments: $(STACKS) $(NODE_PACKAGES) .venv-stacks/semantic/.built .venv-stacks/scale/.built .tools/seaweedfs/bin/weed

collector: $(COLLECTOR)

# For one alone, and smaller: make bench BENCHMARKS=suites OPTIONS='--runs 100'
bench: $(VENV)/.tools
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) reeltime==1.0.0
	unset PYTHONDONTWRITEBYTECODE; \
		for name in $(BENCHMARKS); do echo "== $$name"; $(BIN)/python -m tests.benchmarks.$$name $(OPTIONS) || exit; done

docs: $(VENV)/.tools
	$(BIN)/python -m tests.manual.references

lint: $(VENV)/.tools lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

lint-js: node_modules/.built
	node_modules/.bin/eslint .
	node_modules/.bin/prettier --check --log-level warn $(PRELOAD)
	node_modules/.bin/tsc

format: $(VENV)/.tools node_modules/.built
	node_modules/.bin/prettier --write --log-level warn $(PRELOAD)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

node_modules/.built: package.json
	$(NPM_INSTALL)
	touch $@

$(NODE_PACKAGES): tests/programs/node/package.json
	mkdir -p $(@D)
	cp $< $(@D)
	cd $(@D) && $(NPM_INSTALL)
	touch $@

.tools/seaweedfs/bin/weed:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.tools/seaweedfs" --channel conda-forge seaweedfs

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.tools: pyproject.toml tests/requirements.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --editable . --requirement tests/requirements.txt
	touch $@ $(VENV)/.package

$(BIN)/uv: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

# Agent stacks whose pins conflict. `otr run` loads the package by its path, so they need no copy of it.
.venv-stacks/%/.built: tests/stacks/requirements/%.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) --requirement $<
	touch $@

.venv-stacks/semantic/.built: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --editable '.[semantic]' pytest
	touch $@

.venv-stacks/scale/.built: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) --editable '.[spark,s3]' pytest httpx
	touch $@

# Tests need no optimised Collector, and these flags shorten its build. With the same ones, the builder shares its cache.
QUICKLY := all=-N -l -dwarf=false
RELEASE := v$(shell sed -n 's/^  version: //p' $(MANIFEST))
# With a go.mod of our own, Go fetches just what it compiles. The builder would add what the components' tests import.
$(COLLECTOR):
	rm -rf $(@D)
	mkdir -p $(@D)
	{ echo 'module otelcol-otr'; echo 'require go.opentelemetry.io/collector/otelcol $(RELEASE)'; \
		sed -n 's/^  - gomod:/require/p' $(MANIFEST); } > $(@D)/go.mod
	CGO_ENABLED=0 GOGC=400 GOFLAGS='-mod=mod -buildvcs=false' go run -trimpath -gcflags='$(QUICKLY)' \
		go.opentelemetry.io/collector/cmd/builder@$(RELEASE) --config $(MANIFEST) --skip-get-modules --gcflags='$(QUICKLY)'
	touch $@

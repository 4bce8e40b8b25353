PYTHON ?= python3
BIN := .venv/bin
# Pi, Node and npm come from the runtime that `make setup` installs.
WITH_RUNTIME = PATH="$$($(BIN)/piewfctl runtime path):$$PATH"

.PHONY: setup demo quick test test-typescript lint bench soak lock types

setup: .venv/installed
	@$(BIN)/piewfctl runtime install

demo: setup
	@$(WITH_RUNTIME) $(BIN)/piewfctl demo

# `make quick` leaves these out. They need Pi, a browser, processes of their own or much git, or try thousands of cases.
SLOW := tests/e2e tests/differential tests/piewfctl/test_runtime.py \
	$(addprefix tests/piewfd/,harnesses workspaces engine/replay languages/script/test_workers.py views/test_patches.py)

quick: test-typescript
	$(BIN)/pytest -q -n "$$(nproc)" --dist worksteal $(addprefix --ignore=,$(SLOW))

test: test-typescript
	$(BIN)/pytest -q -n auto --dist worksteal

test-typescript: setup .ci/node_modules
	$(WITH_RUNTIME) node --import ./tests/typescript/packages.ts --test --test-isolation=none --test-reporter=dot \
		'tests/typescript/**/*.test.ts'

bench: setup
	@$(BIN)/python -m tests.bench

soak: setup
	@$(BIN)/python -m tests.soak
	@$(BIN)/python -m tests.soak.freeze
	@$(BIN)/python -m tests.soak.power
	@$(BIN)/python -m tests.soak.retries

lint: setup .ci/node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(WITH_RUNTIME) .ci/node_modules/.bin/tsc --project .ci
	$(WITH_RUNTIME) .ci/node_modules/.bin/biome ci --error-on-warnings

types: setup
	$(BIN)/python -m piewf_protocol.typescript shim > client/pi/src/protocol.ts
	$(BIN)/python -m piewf_protocol.typescript host > piewfd/harnesses/pi/extension/messages.ts

lock:
	uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file requirements.lock

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[runtime,cluster,dev]'
	@touch $@

.ci/node_modules: .ci/package-lock.json | setup
	cd .ci && PATH="$$(../$(BIN)/piewfctl runtime path):$$PATH" npm ci --ignore-scripts --no-audit --no-fund
	@touch $@

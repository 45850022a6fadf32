# Every target sets up what it needs inside the checkout, without root.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
PEERS := .venv-peers
INTEGRATION := .venv-integration
TORCH := torch==2.13.0

.PHONY: help demo test test-integration test-wheel test-lowest lint check format docs bench lock

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  %-18s%s\n", $$1, $$2}' Makefile

demo: .venv/.examples ## Sweep three optimizers on MNIST and print the table
	$(BIN)/python examples/mnist/demo.py

test: .venv/.all ## Run the tests
	$(BIN)/pytest -n auto

test-integration: $(INTEGRATION)/.ready ## Test against Slurm, Dask, LaTeX, torch and a real model
	$(INTEGRATION)/bin/pytest -m integration tests/integration

test-wheel: $(UV) ## Build a wheel, and run the README's first example from a clean install of it
	$(UV) build --quiet --clear --wheel
	.ci/check-install $(PYTHON) dist/*.whl

test-lowest: $(UV) ## Run the tests with the oldest dependencies that pyproject.toml allows
	$(UV) venv --quiet --clear --python $(PYTHON) .venv-lowest
	$(UV) pip install --quiet --python .venv-lowest --resolution lowest-direct \
		--editable . --requirements pyproject.toml --all-extras --group dev
	.venv-lowest/bin/pytest -n auto

lint: .venv/.all ## Check style, types, spelling and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/codespell
	$(BIN)/lint-imports

check: lint test ## Lint and test

format: .venv/.all ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/.docs ## Build the manual into site/, strictly
	$(BIN)/mkdocs build --strict

bench: .venv/.all $(PEERS)/.ready ## Time mushin beside its peers; ONLY="sweep gate" picks some
	$(BIN)/python -m compileall -q src
	$(BIN)/python benchmarks/run.py $(ONLY)

lock: $(UV) ## Bring uv.lock in line with pyproject.toml
	$(UV) lock

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

.venv/.examples: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --inexact --python $(PYTHON) --no-dev --extra examples
	@touch $@

.venv/.all: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --inexact --python $(PYTHON) --all-extras
	@touch $@

.venv/.docs: pyproject.toml uv.lock | $(UV)
	$(UV) sync --quiet --locked --inexact --python $(PYTHON) --group docs
	@touch $@

# torch comes by pip, outside the lock file, so that `make test` never pays for it.
$(INTEGRATION)/.ready: pyproject.toml uv.lock | $(UV)
	$(PYTHON) -m venv $(INTEGRATION)
	$(INTEGRATION)/bin/pip install --quiet $(TORCH) torchmetrics
	UV_PROJECT_ENVIRONMENT=$(INTEGRATION) $(UV) sync --quiet --locked --inexact \
		--python $(INTEGRATION)/bin/python --all-extras --group integration
	@touch $@

# mushin-py has our import name, so the peers live in an environment of their own.
$(PEERS)/.ready: benchmarks/peers.txt | .venv/.all
	$(PYTHON) -m venv $(PEERS)
	$(UV) pip freeze --python $(BIN)/python | grep -E '^(jax|jaxlib|flax|optax)==' > $(PEERS)/jax.txt
	$(PEERS)/bin/pip install --quiet $(TORCH) -r benchmarks/peers.txt -r $(PEERS)/jax.txt
	@touch $@

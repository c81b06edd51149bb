# Each target makes the virtual environment if need be, and installs only what it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/pip install
SERVE_EXTRA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu || echo cpu)

.PHONY: serve install train test test-slow test-containers lint docs bench gpu-check lock

serve: install
	exec $(BIN)/cave serve $(ARGS)

install: $(VENV)/.has-$(SERVE_EXTRA)

# Installs the cave-train command.
train: $(VENV)/.has-train

# Two files at a time, each on one thread, or they fight over the cores.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

test: $(VENV)/.has-test
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: $(VENV)/.has-test
	$(PYTEST) -m slow $(ARGS)

test-containers: $(VENV)/.has-test
	PYTHON=$(BIN)/python tests/containers/run $(ARGS)

lint: $(VENV)/.has-test $(VENV)/.has-lint node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/hadolint Dockerfile docker/training.Dockerfile
	npx biome ci --error-on-warnings
	npx tsc --project jsconfig.json

node_modules: package.json
	npm install --silent && touch $@

docs: $(VENV)/.has-test
	$(BIN)/python -m tests.support.reference

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

# It installs nothing, and uses the environment's Python if this checkout has none of its own.
gpu-check:
	HF_HUB_OFFLINE=1 PYTHONPATH=.:service:training:research $(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.support.gpu_check $(ARGS)

# Pins the image's dependencies afresh.
lock: $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --extra gpu --universal --python-version 3.11 --upgrade \
		--no-annotate --custom-compile-command "make lock" --quiet -o docker/constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("CAVE needs Python 3.11 or later: try make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --editable '.$(if $(filter cpu,$*),,[$*])'
	@touch $@

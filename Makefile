PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install install-gpu demo test test-peers test-gpu lint bench

install: $(VENV)/.dev

install-gpu: $(VENV)/.cuda $(VENV)/.peers

demo: $(VENV)/.base
	$(BIN)/nnctl train configs/digits_mlp.yaml
	$(BIN)/nnctl eval runs/digits_mlp

test: $(VENV)/.dev
	$(BIN)/pytest -q

test-peers: $(VENV)/.dev $(VENV)/.peers
	$(BIN)/pytest -q tests/peers

# It installs nothing, so that it needs no network. `make install-gpu` comes first.
test-gpu:
	$(BIN)/python benchmarks/gpu.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/race.py $(WORKLOADS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

# Each extra of pyproject.toml is installed when a target first needs it.
$(VENV)/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@ $(VENV)/.base

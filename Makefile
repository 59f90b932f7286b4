PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test test-peers lint bench

install: $(VENV)/.dev

demo: $(VENV)/.base
	$(BIN)/nnctl train configs/digits_mlp.yaml
	$(BIN)/nnctl eval runs/digits_mlp

test: $(VENV)/.dev
	$(BIN)/pytest -q

test-peers: $(VENV)/.dev $(VENV)/.peers
	$(BIN)/pytest -q tests/peers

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

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmarks postgres

demo: $(VENV)/.local
	$(BIN)/whonext demo

test: $(VENV)/.dev postgres
	$(BIN)/pytest -n 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/.dev postgres
	$(if $(DATA),,$(error Give the data folder: make benchmarks DATA=folder. See docs/benchmarks.md))
	$(BIN)/python -m benchmarks "$(DATA)" $(addprefix --only ,$(ONLY))

# Only the server's programs are needed: the tests start one of their own, in a temporary folder.
postgres:
	@.ci/install-postgres

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra: .local, .dev
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@

# Needs only Python 3.11 or later. Everything is installed into .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := --library generated/demo --target cpu
PROBLEM := gemm m=1024 n=1024 k=1024 dtype=f32

# The tests start hundreds of processes, and each would compile the same modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint generated clean

demo: $(VENV)/installed
	$(BIN)/tilewright build examples/demo.yaml --out generated/demo --target cpu
	$(BIN)/tilewright run "$(PROBLEM)" $(DEMO)
	$(BIN)/tilewright bench examples/demo_workload.txt $(DEMO)

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses auto --dist loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The tracked files that the toolchain writes. Tests fail when they are stale.
generated: $(VENV)/installed
	$(BIN)/tilewright generate examples/sample.yaml --out generated/sample
	$(BIN)/tilewright schema spec > docs/spec.schema.json
	$(BIN)/tilewright schema manifest > docs/manifest.schema.json

clean:
	rm -rf $(VENV) generated/demo

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	[ "$$(uname -m)" != x86_64 ] || $(BIN)/pip install --quiet --upgrade --target $(VENV)/hip-python-7 "hip-python==7.*"
	touch $@ $(VENV)/installed

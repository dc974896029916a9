PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

PLATFORMS := manylinux2014_x86_64 manylinux2014_aarch64 macosx_11_0_x86_64 macosx_11_0_arm64 win_amd64
DIST ?= dist

.PHONY: run test lint wheels

run: $(INSTALLED)
	$(BIN)/gridse run --overwrite $(ARGS)

test: $(INSTALLED)
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Each is built from a fresh copy of the source, so that none holds another's kernel.
wheels: $(INSTALLED)
	for platform in $(PLATFORMS); do GRIDSE_WHEEL=$$platform $(BIN)/python -m build --outdir $(DIST) . || exit 1; done

$(INSTALLED): pyproject.toml setup.py constraints.txt $(wildcard gridse/solve/kernel/*)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --constraint constraints.txt --editable ".[dev]"
	touch $@

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

PLATFORMS := manylinux2014_x86_64 manylinux2014_aarch64 macosx_11_0_x86_64 macosx_11_0_arm64 win_amd64
DIST ?= dist

.PHONY: run serve test lint wheels

run: $(INSTALLED)
	$(BIN)/gridse run --overwrite $(ARGS)

# Thirteen weeks of smart meters to learn from, and then a week at an hour a second, with an outage and a transfer.
serve: $(INSTALLED)
	rm -rf out/serve
	$(BIN)/gridse simulate --feeder ieee123 --meters smart --hours 2184 --out out/serve/history
	$(BIN)/gridse simulate --feeder ieee123 --meters smart --hours 168 --noise-seed 1 --outage L67@20+15 \
		--open Sw5 --close Sw7 --switch-hour 60 --out out/serve/live
	$(BIN)/gridse train out/serve/history/readings.parquet --network out/serve/history/network.json --steps 200 \
		--out out/serve/ieee123.gridse
	$(BIN)/gridse serve out/serve/ieee123.gridse --out out/serve/state --replay out/serve/live/readings.parquet --pace 1 $(ARGS)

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

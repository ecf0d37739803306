PYTHON ?= python3
BIN := .venv/bin
PEER ?= .venv-peer

.PHONY: demo test lint install benchmark

demo: .venv/installed
	$(BIN)/bert-tf demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=2 --dist=loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

ifeq ($(filter benchmark,$(MAKECMDGOALS))$(DATA),benchmark)
$(error Give DATA=folder)
endif

# make benchmark DATA=folder [OPTIONS='--rounds=5 --only sst2']; see docs/performance.md.
benchmark: .venv/installed-dev $(PEER)/bin/python
	$(BIN)/python -m benchmarks.speed $(DATA) --peer_python=$(PEER)/bin/python $(OPTIONS)

.venv-peer/bin/python:
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/pip install --quiet -r benchmarks/speed/peer-requirements.txt || (rm -r .venv-peer; false)

.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[beam,onnx,parquet,serve,dev]'
	touch $@

PYTHON ?= python3
BIN := .venv/bin
PEER ?= .venv-peer
BACKENDS ?= .venv-backends

.PHONY: demo test lint install benchmark benchmark-predicting

demo: .venv/installed
	$(BIN)/bert-tf demo

# TensorFlow never frees what it has compiled, so the suite runs in three parts with fresh workers.
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile
FIRST := tests/tasks tests/extraction tests/objectives tests/api
SECOND := tests/faults tests/compatibility tests/deployment tests/export tests/modeling tests/text

test: .venv/installed-dev
	$(PYTEST) $(FIRST)
	$(PYTEST) $(SECOND)
	$(PYTEST) $(addprefix --ignore=,$(FIRST) $(SECOND))

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

ifneq ($(filter benchmark%,$(MAKECMDGOALS)),)
$(if $(DATA),,$(error Give DATA=folder))
endif

# make benchmark DATA=folder [OPTIONS='--rounds=5 --only sst2']; see docs/performance.md.
benchmark: .venv/installed-dev $(PEER)/bin/python
	$(BIN)/python -m benchmarks.speed $(DATA) --peer_python=$(PEER)/bin/python $(OPTIONS)

benchmark-predicting: .venv/installed-dev $(PEER)/bin/python $(BACKENDS)/bin/python
	$(BIN)/python -m benchmarks.predicting $(DATA) --peer_python=$(PEER)/bin/python \
	  --backend_python=$(BACKENDS)/bin/python $(OPTIONS)

.venv-peer/bin/python: REQUIREMENTS := benchmarks/speed/peer-requirements.txt
.venv-backends/bin/python: REQUIREMENTS := benchmarks/predicting/backend-requirements.txt
.venv-%/bin/python:
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --quiet -r $(REQUIREMENTS) || (rm -r .venv-$*; false)

.venv/installed: requirements.txt pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[beam,index,openvino,parquet,s3,serve,dev]'
	touch $@

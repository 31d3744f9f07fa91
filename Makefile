PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint wheel-test

# What training and converting need. Afterwards: source .venv/bin/activate
install: $(VENV)/.extras-train

demo: $(VENV)/.extras-train
	$(BIN)/edgesift demo

test: $(VENV)/.extras-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder

lint: $(VENV)/.extras-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-test: $(VENV)/.extras-dev
	$(BIN)/pytest -m wheel

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.extras-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[onnx,$*]'
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo install test test-real test-large lint

demo: $(VENV)/.product
	$(BIN)/onnxlint check models/two_cameras.onnx --target tidl --fail-on never
	$(BIN)/onnxlint fix models/two_cameras.onnx --target tidl

install: $(VENV)/.tools

test: install
	$(BIN)/pytest -q -n auto

# Downloads about 200 MB of models.
test-real: install
	$(BIN)/pytest -q -m real

# Needs about 10 GB of free disk.
test-large: install
	$(BIN)/pytest -q -m large

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict onnxlint passes

$(VENV)/.product: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.tools: $(VENV)/.product
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

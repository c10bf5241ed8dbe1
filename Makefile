PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

# Packages are compiled as they are first imported. Without that, TensorFlow starts three times slower.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint docs install

demo: $(INSTALLED)
	$(BIN)/casmas search --flagfile=flags/demo.flags

test: $(INSTALLED)
	$(PYTEST) --one-core-each -m "not slow"

test-all: $(INSTALLED)
	$(PYTEST)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

install: $(INSTALLED)

$(INSTALLED): requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("casmas needs Python 3.11 or later. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --requirement requirements.txt --editable .
	touch $@

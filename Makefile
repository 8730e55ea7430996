# Each target first makes what it needs: a virtual environment in .venv, with the kernels built.

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install
SOURCES := setup.py pyproject.toml $(shell find csrc kernels -type f)

.PHONY: demo test lint

demo: .venv/built
	$(BIN)/pyscene label docs/images/palace.jpg -o out --overlay

test: .venv/tools
	$(BIN)/pytest

lint: .venv/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run -Werror $(filter csrc/% kernels/%,$(SOURCES))

# The build's own requirements go into .venv, so that torch is fetched once and not twice.
.venv/made:
	$(PYTHON) -m venv .venv
	$(INSTALL) 'setuptools>=77' ninja torch==2.13.0
	touch $@

.venv/built: .venv/made $(SOURCES)
	$(INSTALL) --no-build-isolation -e .
	touch $@

.venv/tools: .venv/made $(SOURCES)
	$(INSTALL) --no-build-isolation -e '.[test,interop,bench,lint]'
	touch $@ .venv/built

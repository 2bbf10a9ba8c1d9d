PYTHON ?= python3
BIN := .venv/bin
# Python compiles the few modules that are used, which is much quicker than pip compiling all of PyTorch.
INSTALL := $(BIN)/pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build test lint clean

build: .venv/installed
	$(BIN)/codegen build specs/

test: lint
	$(BIN)/codegen build specs/ --check
	$(BIN)/python -m pytest -q -n auto --dist worksteal

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf .venv .mypy_cache .ruff_cache .pytest_cache .hypothesis

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

# The tests pin PyTorch, so that they do not change with its releases.
.venv/installed-for-tests: .venv/installed
	$(INSTALL) torch==2.13.0 --editable '.[cuda,plot,test,webgpu]'
	touch $@

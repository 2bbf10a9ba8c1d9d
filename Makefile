PYTHON ?= python3
BIN := .venv/bin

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
	$(BIN)/pip install --quiet --editable .
	touch $@

# The tests pin PyTorch, so that they do not change with its releases.
.venv/installed-for-tests: .venv/installed
	$(BIN)/pip install --quiet torch==2.13.0 --editable '.[cuda,plot,test]'
	touch $@

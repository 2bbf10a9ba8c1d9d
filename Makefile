PYTHON ?= python3
BIN := .venv/bin
SECONDS ?= 600
FIRST ?= 0
# Python compiles the few modules that are used, which is much quicker than pip compiling all of PyTorch.
INSTALL := $(BIN)/pip install --quiet --no-compile
RANDOM_RUNS := PYTHONPATH=. $(BIN)/python tests/random_runs.py --seconds $(SECONDS) --first $(FIRST)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build test campaign lint fresh clean

build: .venv/installed
	$(BIN)/codegen build specs/

# mypy uses one core, so the build runs beside it. The tests then take the shipped specs' files from generated/.
test: .venv/installed-for-tests
	$(MAKE) --no-print-directory --jobs 2 lint fresh
	GENERATED_IS_FRESH=1 $(BIN)/python -m pytest -q -n auto --dist worksteal

# What takes too long for `test`. It uses the GPU if there is one; without one, Triton's interpreter needs small calls.
campaign: .venv/installed-for-tests
	$(INSTALL) ray
	$(BIN)/python -m pytest -q tests/tuner -k ray
	$(INSTALL) 'transformers>=5.17,<6'
	$(BIN)/python -m pytest -q tests/example/test_llama.py
	$(BIN)/python -m pytest -q -n auto -m campaign
	$(BIN)/codegen test specs/ tests/specs/ tests/specs/found/ tests/specs/attention/ tests/specs/pairs/ tests/specs/recurrences/ tests/specs/order/
	$(RANDOM_RUNS) --targets formula,numpy,cuda
	$(RANDOM_RUNS) --targets triton,triton-built,cuda-built --budget 512

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fresh: .venv/installed
	$(BIN)/codegen build specs/ --check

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

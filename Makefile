PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The CUDA compiler is kept apart, since JAX would otherwise look for a card at every start.
WITH_CUDA := PYTHONPATH=$(abspath $(VENV))/cuda

.PHONY: demo test lint offline cuda-compiler

demo: $(VENV)/.installed
	$(BIN)/relafjax train --config=demo

test: $(VENV)/.installed-test
	$(WITH_CUDA) $(BIN)/python -m pytest -n 2 $(PYTEST)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

offline: cuda-compiler
	@$(WITH_CUDA) $(BIN)/python -m experiments.speed.offline $(OFFLINE)

cuda-compiler: $(VENV)/.installed-cuda

$(VENV)/.installed-cuda: $(VENV)/.installed
	version=$$($(BIN)/python -c "import jaxlib.version as v; print(v.__version__)") && \
	$(BIN)/python -m pip install --quiet --upgrade --target $(VENV)/cuda \
		jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version nvidia-cuda-nvcc nvidia-nvvm
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal
GENOME := examples/data/lambda_phage.fasta

.PHONY: demo test test-slow lint docs pictures signatures bench gpu-check

demo: $(VENV)/.has-core
	@mkdir -p build
	$(BIN)/fwdbwd fit $(GENOME) --states AT-rich,GC-rich -o build/lambda.json
	$(BIN)/fwdbwd smooth build/lambda.json $(GENOME) -o build/lambda.csv
	@head -n 4 build/lambda.csv
	$(BIN)/fwdbwd decode build/lambda.json $(GENOME) --segments

test: $(VENV)/.has-test
	$(PYTEST) -m "not slow"

test-slow: $(VENV)/.has-test
	$(PYTEST) -m slow

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/zensical build --strict --clean
	@echo "Open build/site/index.html. To search it too, run $(BIN)/zensical serve."

pictures: $(VENV)/.has-test $(VENV)/.has-torch
	$(BIN)/python -m tests.support.pages

# After a change to a kernel's arguments. The README's fit goes first, so that its signatures are the usual ones.
signatures: export NUMBA_CACHE_DIR := $(CURDIR)/build/kernels
signatures: $(VENV)/.has-test $(VENV)/.has-torch
	rm -rf build/kernels
	FWDBWD_NUM_THREADS=1 $(BIN)/fwdbwd fit examples/data/fedfunds.csv --states 3 -o /dev/null
	-$(PYTEST) -m "not slow"
	$(BIN)/python -m tests.support.signatures

bench: $(VENV)/.has-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ONLY)

# For a machine with a card, and a PYTHON that already has PyTorch's CUDA build, pytest and mpmath.
gpu-check:
	PYTHONPATH=src $(PYTHON) -c 'import torch; assert torch.cuda.is_available(), "no GPU"'
	PYTHONPATH=src $(PYTHON) -m pytest -q tests/torch/cuda_checks.py
	PYTHONPATH=src $(PYTHON) -m benchmarks gpu

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# .has-core is the package alone, and any other name is one of its extras.
.PRECIOUS: $(VENV)/.has-%
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.$(if $(filter core,$*),,[$*])'
	@touch $@

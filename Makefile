PYTHON ?= python3
VENV ?= .venv
PYTEST = $(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadgroup
# These test the code that users get from the compiler. The others compile quickly, without its optimizations.
KERNEL_TESTS = tests/kernels tests/test_operators.py tests/test_bit_operators.py tests/test_pareto.py tests/test_som.py

.PHONY: demo test contract accelerator kernels lint benchmarks

demo: $(VENV)/has-package
	$(VENV)/bin/python examples/sweep.py

test: contract kernels
	QUICK_COMPILE=1 $(PYTEST) tests $(addprefix --ignore ,tests/contract $(KERNEL_TESTS))

contract: $(VENV)/has-test
	QUICK_COMPILE=1 $(PYTEST) tests/contract -m "not optimized"
	QUICK_COMPILE= $(PYTEST) tests/contract -m optimized

accelerator: $(VENV)/has-test
	QUICK_COMPILE=1 ACCELERATOR_SHAPES=1 $(PYTEST) tests/contract -m essential

kernels: $(VENV)/has-test
	QUICK_COMPILE= $(PYTEST) $(KERNEL_TESTS)

lint: $(VENV)/has-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

benchmarks:
	$(PYTHON) -m benchmarks

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-package: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e .
	touch $@

$(VENV)/has-test $(VENV)/has-lint: $(VENV)/has-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install -q -e ".[$*]"
	touch $@

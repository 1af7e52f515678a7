PYTHON ?= python3
VENV ?= .venv
PYTEST = $(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 --dist loadgroup
# The compiler makes many small allocations, which took over a quarter of the tests' time with glibc's defaults.
test contract accelerator kernels: export GLIBC_TUNABLES ?= glibc.malloc.tcache_count=65535:glibc.malloc.mxfast=0
# These test the code that users get from the compiler. The others compile quickly, without its optimizations.
KERNEL_TESTS = tests/kernels tests/test_operators.py tests/test_bit_operators.py tests/test_pareto.py tests/test_som.py
# Set LOWEST=1, with a VENV of its own, to install each runtime dependency at its lower bound.
LOWEST ?=

.PHONY: demo test contract accelerator kernels lint benchmarks

demo: $(VENV)/has-package
	$(VENV)/bin/python examples/sweep.py

test: kernels
	QUICK_COMPILE=1 $(PYTEST) tests $(addprefix --ignore ,tests/contract $(KERNEL_TESTS))
	QUICK_COMPILE= $(PYTEST) tests/contract -m optimized

contract: $(VENV)/has-test
	QUICK_COMPILE=1 $(PYTEST) tests/contract -m "not optimized"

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
	$(if $(LOWEST),$(VENV)/bin/python .ci/lower_bounds.py > $(VENV)/lower-bounds.txt)
	$(VENV)/bin/python -m pip install -q -e ".[$*]" $(if $(LOWEST),-r $(VENV)/lower-bounds.txt)
	touch $@

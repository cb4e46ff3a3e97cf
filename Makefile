PYTHON ?= python3
BIN := .venv/bin

# Without it, the tests make a temporary compilation cache of their own.
test: export JAX_COMPILATION_CACHE_DIR :=
# Two workers fill the cores, so a library's own threads would only spin. glibc is told to keep frame-sized blocks.
test: export OPENBLAS_NUM_THREADS := 1
test: export OPENCV_FOR_THREADS_NUM := 1
test: export MALLOC_MMAP_THRESHOLD_ := 33554432
test: export MALLOC_TRIM_THRESHOLD_ := 268435456
TESTS ?= not slow

.PHONY: demo test
.DEFAULT_GOAL := demo

demo: .venv/installed
	$(BIN)/japols demo --out demo --overwrite

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist loadfile -m "$(TESTS)"

.venv/installed: setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-for-tests: setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@ .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "japols needs Python 3.11 or newer: name one, as in make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

PYTHON ?= python$(shell cat .python-version)
PROFILE ?= $(or $(MI_LIB_PROFILE),quick)
BIN := .venv/bin
# Two test processes of one thread each finish sooner than one process of two.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2

.PHONY: setup reproduce test lint lab bench

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[test,lab]'
	touch $@

reproduce: setup
	$(BIN)/mi-lib reproduce --profile $(PROFILE)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: lint
	$(PYTEST) tests
	scratch=$$(mktemp -d) && trap 'rm -rf "$$scratch"' EXIT && \
	MI_LIB_PROFILE=smoke MI_LIB_CACHE=$$scratch/cache MI_LIB_RESULTS=$$scratch/results \
	$(PYTEST) --dist loadscope -x --nbval-lax --nbval-current-env --nbval-cell-timeout=300 notebooks

lab: setup
	$(BIN)/jupyter lab --notebook-dir=. notebooks/00_overview.ipynb

bench: setup
	$(BIN)/pip install --quiet -c constraints.txt -e '.[bench]'
	for name in speed operations membership scale precision cost instahide; do \
	    OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python benchmarks/$$name.py || exit; \
	done
	$(BIN)/python benchmarks/threads.py

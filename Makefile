PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint site peers clean

demo: .venv/ready
	$(BIN)/gaussure demo

# The tests free many small arrays, and glibc is told to keep that memory for the next ones.
test: export GLIBC_TUNABLES = glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824
test: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -rs -n 2 --dist worksteal

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

site: .venv/ready
	$(BIN)/mkdocs build --strict

# The libraries that the benchmarks compare with.
peers: .venv/ready
	$(BIN)/pip install --quiet -c constraints.txt -e '.[peers]'

.venv/ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

clean:
	rm -rf .venv dist site gaussure-demo.png

PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test test-gpu test-families test-lowest lint docs install-cpu

demo: $(READY)
	$(BIN)/debias demo

# The tests' networks are too small to keep several threads busy, so processes share the cores.
test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist worksteal

# The GPU tests alone, in the active environment. It needs only debias's dependencies and pytest.
test-gpu:
	$(PYTHON) -c "import sys, torch; sys.exit(0 if torch.cuda.is_available() else 'No CUDA device was found.')"
	$(PYTHON) -m pytest tests/test_gpu.py

# The less common architectures, which `test` leaves out for time.
test-families: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 4 -m rare

# The same tests, with every dependency at the lower bound that pyproject.toml states.
test-lowest:
	$(PYTHON) -m venv .venv/lowest
	sed -n 's/^    "\([a-z0-9-]*\)>=\([0-9.]*\)",$$/\1==\2/p' pyproject.toml > .venv/lowest/pins.txt
	.venv/lowest/bin/pip install --constraint .venv/lowest/pins.txt --editable '.[dev]'
	OMP_NUM_THREADS=1 .venv/lowest/bin/pytest --numprocesses logical --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/reference.md from the help texts and the docstrings.
docs: $(READY)
	$(BIN)/python docs/generate_reference.py

# Into the active environment, with faiss-cpu in place of faiss-gpu and its CUDA libraries.
install-cpu:
	$(PYTHON) -c "import tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
		print('faiss-cpu', *(d for d in project['dependencies'] if 'faiss' not in d), sep='\n')" \
		| $(PYTHON) -m pip install --requirement /dev/stdin
	$(PYTHON) -m pip install --no-deps .

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

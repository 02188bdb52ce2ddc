PYTHON ?= python3
VENV ?= .venv
SCRIPTS := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN := $(VENV)/$(SCRIPTS)
# A dependency without a wheel fails at once, where it would otherwise compile for minutes.
INSTALL := -m pip install --only-binary :all: --no-compile
# Without bytecode from the install or a first import, each of the tests' subprocesses would compile PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint kernels check-wheel

demo: $(VENV)/.demo-installed
	$(BIN)/python examples/demo.py demo

# A process a core, once the kernels that they share are compiled.
test: kernels
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses logical --maxprocesses 4 --dist loadfile

kernels: $(VENV)/.dev-installed
	$(BIN)/vinpaint warmup

lint: $(VENV)/.dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs the wheel as a user would, with unpinned dependencies and outside the checkout, and runs real jobs with it.
check-wheel: $(VENV)/.dev-installed
	set -e; directory=$$(mktemp -d); trap 'rm -rf "$$directory" build' EXIT; \
	rm -rf build; \
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir "$$directory" .; \
	$(PYTHON) -m venv "$$directory/venv"; \
	"$$directory/venv/$(SCRIPTS)/python" $(INSTALL) --quiet "$$(echo "$$directory"/*.whl)[all]"; \
	WHEEL_BIN="$$directory/venv/$(SCRIPTS)" OMP_NUM_THREADS=1 $(BIN)/python -m pytest tests/wheel/check_jobs.py

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

# The demo takes the pinned versions, but only of what it needs.
$(VENV)/.demo-installed: pyproject.toml requirements-dev.txt | $(VENV)/pyvenv.cfg
	$(BIN)/python $(INSTALL) --constraint requirements-dev.txt --editable ".[demo]"
	touch $@

$(VENV)/.dev-installed: pyproject.toml requirements-dev.txt | $(VENV)/pyvenv.cfg
	$(BIN)/python $(INSTALL) --requirement requirements-dev.txt --editable .
	touch $@

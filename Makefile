PYTHON ?= python3
BIN = .venv/bin
# The tests run with the BLAS kernels that this processor gets by default.
DEFAULT_BLAS = $(addprefix -u ,$(filter OPENBLAS_%,$(.VARIABLES)))

.PHONY: demo test benchmarks

demo: .venv/installed
	$(BIN)/gdbench

test: .venv/installed
	env $(DEFAULT_BLAS) $(BIN)/pytest -q -n auto --maxprocesses 4

benchmarks: .venv/installed
	$(BIN)/pip install -q -e '.[benchmarks]'
	$(BIN)/python -m benchmarks

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gdbench needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[test]'
	@touch $@

PYTHON ?= python3
BIN := .venv/bin
# Modules are compiled as they are first used, which is far less work than compiling them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/srda demo $(FOLDER)

# Two workers, since much of the suite waits for a service. tests/conftest.py shares it out.
test: .tools/installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadgroup --no-loadscope-reorder --durations 20

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tests.install_tools linters
	.tools/linters/bin/biome ci --error-on-warnings

.tools/installed: tests/install_tools.py .venv/installed
	$(BIN)/python -m tests.install_tools
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[dev]'
	touch $@

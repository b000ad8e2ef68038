# Needs Python 3.11 or newer and make. Python's packages go into .venv, and .ci/install sees to the
# programs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PACKAGES := models targets reference stress reports harness

# Every actor is a new process, and compiling the source for each would cost more than the work.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: check test lint bench clean

check: $(VENV)/.installed
	@.ci/install postgresql
	"$(BIN)/deadheat" check $(ARGS)

test: $(VENV)/.installed
	@.ci/install postgresql mariadb-server chromium nodejs npm g++ libsqlite3-dev
	"$(BIN)/pytest" -n auto --dist worksteal $(ARGS)

# mypy must see the checkout under the import name, so it gets a link in a folder of its own.
lint: $(VENV)/.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	here=$$(pwd) && link=$$(mktemp -d) && trap 'rm -rf "$$link"' EXIT && \
	ln -s "$$here" "$$link/deadheat" && cd "$$link" && \
	"$(BIN)/mypy" --strict --explicit-package-bases --cache-dir "$$here/.mypy_cache" \
		$(addprefix deadheat/,$(PACKAGES))
	"$(BIN)/lint-imports"

bench: $(VENV)/.installed
	"$(BIN)/python" benchmarks/run.py $(ARGS)

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "deadheat needs Python 3.11 or newer; try: make PYTHON=python3.11")'
	@PYTHON="$(PYTHON)" .ci/install python3-venv
	test -x "$(BIN)/pip" || $(PYTHON) -m venv "$(VENV)"
	rm -rf build
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable '.[dev]'
	touch "$@"

clean:
	rm -rf "$(VENV)" build *.egg-info .deadheat .mypy_cache .ruff_cache .pytest_cache

PYTHON ?= python3
BIN := .venv/bin
NBVAL := $(BIN)/pytest -n auto --dist loadscope --nbval-current-env

# Tests run side by side on tiny tensors, where more threads only compete.
test lint pytest notebooks course: export OMP_NUM_THREADS = 1

.PHONY: start test lint pytest notebooks course build demo

start: .venv/installed
	$(BIN)/stridewise start workspace

test: lint pytest notebooks

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed-dev
	$(BIN)/pytest -n auto --dist worksteal

notebooks: .venv/installed-dev
	$(BIN)/stridewise build --check
	$(BIN)/stridewise verify
	$(NBVAL) --nbval --nbval-sanitize-with nbval.cfg chapters/*.ipynb
	$(NBVAL) --nbval-lax solutions/*/*.ipynb

# Everything that depends on the version of torch.
course: notebooks
	$(BIN)/pytest -n auto tests/layout tests/recording tests/explain tests/testing tests/checking tests/catalog -m "not browser"

build: .venv/installed
	$(BIN)/stridewise build

demo: .venv/installed
	$(BIN)/python -m examples.demo

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed .venv/installed-site

.PHONY: site
site: .venv/installed-site
	PYTHONPATH=autograder $(BIN)/python -m website --repository "$(REPOSITORY)" --revision "$(REVISION)"

# The extra without the package, because the site needs no torch.
.venv/installed-site: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $$($(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['site'])")
	touch $@

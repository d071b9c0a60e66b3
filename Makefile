PYTHON ?= python3
BIN := .venv/bin
NBVAL := $(BIN)/pytest -n auto --dist loadscope --nbval-current-env

# Tests run side by side on tiny tensors, where more threads only compete.
test quick lint pytest notebooks course thorough: export OMP_NUM_THREADS = 1

.PHONY: start test quick lint pytest notebooks course thorough oldest colab wine build demo site

start: .venv/installed
	$(BIN)/stridewise start workspace

test: lint pytest notebooks

# For use while you edit.
quick: lint
	$(BIN)/pytest -n auto --dist worksteal -q --no-processes -m "not (slow or browser or thorough)"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/deptry autograder chapters solutions website

pytest: .venv/installed-dev
	$(BIN)/pytest -n auto --dist worksteal -m "not thorough"

notebooks: .venv/installed-dev
	$(BIN)/stridewise build --check
	$(BIN)/stridewise verify
	$(NBVAL) --nbval --nbval-sanitize-with nbval.cfg -p tests.rerun_questions chapters/*.ipynb
	$(NBVAL) --nbval-lax solutions/*/*.ipynb

# Everything that depends on the version of torch.
course: notebooks
	$(BIN)/pytest -n auto tests/layout tests/recording tests/explain tests/testing tests/checking tests/catalog -m "not browser"

# What `make test` only samples.
thorough: .venv/installed-dev
	TERMS=20 SEEDS=40 $(BIN)/pytest -n auto --dist worksteal tests/catalog/test_families.py \
		tests/catalog/test_accuracy.py tests/catalog/test_mutants.py \
		tests/catalog/test_unseen_scoring.py tests/released/test_migration.py \
		tests/grading/test_term.py tests/grading/test_crash.py tests/authoring/test_stock_nbgrader.py
	$(BIN)/pytest tests/learner tests/explain -m thorough

build: .venv/installed
	$(BIN)/stridewise build

demo: .venv/installed
	$(BIN)/python -m examples.demo

# The main jobs, with every requirement but torch at its lower bound.
OLDEST := .venv/oldest
oldest: export OMP_NUM_THREADS = 1
oldest: $(OLDEST)/installed
	$(OLDEST)/bin/stridewise doctor
	$(OLDEST)/bin/stridewise build --check
	$(OLDEST)/bin/pytest --nbval-lax --nbval-current-env chapters/*.ipynb
	$(OLDEST)/bin/pytest tests/test_week.py tests/test_guides.py tests/lms tests/grading/pages \
		tests/grading/test_cluster.py tests/checking/test_libraries.py tests/explain/test_show.py \
		tests/explain/test_in_jupyterlab.py tests/learner/test_in_jupyterlab.py \
		tests/learner/questions

$(OLDEST)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear $(OLDEST)
	grep -oE '"[A-Za-z0-9_-]+>=[0-9.]+' pyproject.toml | grep -vE '"(torch|triton)>' \
		| sed 's/"//; s/>/=/' | cat constraints.txt - > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/pip install -c $(OLDEST)/bounds.txt hatchling editables
	$(OLDEST)/bin/pip install -c $(OLDEST)/bounds.txt --no-build-isolation -e '.[cluster]' \
		hypothesis nbval playwright pytest pytest-xdist
	touch $@

# The course on Colab's versions, with only the packages that the install cell names. Colab has
# Python 3.13. A shorter run: make colab CHAPTERS="02_views 07_unfold"
COLAB := .venv/colab
COLAB_TORCH ?= 2.11.0
COLAB_VERSIONS := ipython==7.34.0 ipykernel==6.17.1 ipywidgets==7.7.1 anywidget==0.9.21 \
	chardet==5.2.0 requests==2.32.4
CHAPTERS ?= $(basename $(notdir $(wildcard chapters/*.ipynb)))
colab: export OMP_NUM_THREADS = 1
colab: export PYTHONPATH = $(CURDIR)/autograder
colab:
	$(PYTHON) -m venv $(COLAB)
	$(COLAB)/bin/pip install --quiet torch==$(COLAB_TORCH) $(COLAB_VERSIONS) nbval
	$(COLAB)/bin/pip install --quiet $$($(COLAB)/bin/python -m tests.on_colab packages)
	$(COLAB)/bin/python -m tests.on_colab jobs
	$(COLAB)/bin/pytest --nbval-lax --nbval-current-env $(CHAPTERS:%=chapters/%.ipynb) \
		$(wildcard $(CHAPTERS:%=solutions/%/*.ipynb))

# What the workflow runs on Windows, with Windows' Python under Wine. See docs/install.md.
wine: export OMP_NUM_THREADS = 1
wine:
	tests/wine.sh -m stridewise doctor --device cpu
	tests/wine.sh -m pytest tests/test_windows.py
	tests/wine.sh -m pytest tests/test_week.py -k "deserve or however_the_notebook_was_saved"

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "Stridewise needs Python 3.11 or later. Name one: make start PYTHON=python3.12"; \
		exit 1; }
	$(PYTHON) -m venv .venv

SUPPORTED_TORCH = $(shell grep -oE '"torch>=[^"]+"' pyproject.toml)
define NO_TORCH
pip could not install any torch that the course supports. Unless it reports a fault of the
network or the disk above, PyPI has none for this machine and this Python.
  On an Intel Mac, use conda: conda env create -f environment.yml
  With a very new Python, remove .venv and name an older one: make start PYTHON=python3.12
  Otherwise use Colab, which needs no installation. See docs/install.md.
endef

# The pinned torch has no wheel for some machines, such as Macs before macOS 14.
.venv/installed: export NO_TORCH := $(NO_TORCH)
.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt torch \
		|| $(BIN)/python -m pip install $(SUPPORTED_TORCH) \
		|| { echo "$$NO_TORCH"; exit 1; }
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed .venv/installed-site

site: .venv/installed-site
	PYTHONPATH=autograder $(BIN)/python -m website --repository "$(REPOSITORY)" --revision "$(REVISION)"

# The extra without the package, because the site needs no torch.
.venv/installed-site: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install $$($(BIN)/python -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies']['site'])")
	touch $@

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test lint docs dist release bench width

demo: .venv/.core
	@$(BIN)/causal-rl demo

test: .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses 2 --dist loadfile

lint: .venv/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A broken link, or a page that the README does not list, fails the build.
docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/site
	@echo "Open build/site/index.html."

# The wheel is built from the sdist, so a file that the sdist lacks is missed here and not by a user.
dist: .venv/.release
	rm -rf dist
	$(BIN)/python -m build

release: dist .venv/.test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q tests/release

# GROUPS picks some of the groups in benchmarks/__main__.py.
bench: .venv/.bench .venv-gymnax/.ready
	@$(BIN)/python -m benchmarks $(GROUPS)

width: .venv/.core
	@$(BIN)/python -m benchmarks.width

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, which takes a minute or two the first time."
	$(INSTALL) --editable .
	@touch $@

.venv/.test .venv/.docs .venv/.release .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[$*]"
	@touch $@

.venv-gymnax/.ready:
	$(PYTHON) -m venv .venv-gymnax
	.venv-gymnax/bin/python -m pip install --quiet gymnax==1.1.0 jax==0.10.2
	@touch $@

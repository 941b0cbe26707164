PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

# Every module with a `main` runs, so a new benchmark or validation needs no line here.
modules = $(subst /,.,$(basename $(shell grep -l '^def main' $(1)/*.py)))

.PHONY: demo test unit lint types docs bench validate lock

demo: .venv/runtime.installed
	$(BIN)/halengine run data/nhefs/study.toml data/trial_registry/study.toml --out out

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

# The parts that need no server, no browser and no simulation.
unit: .venv/dev.installed
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 $(addprefix tests/,hal nuisance results ingest store estimation)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory types

# mypy needs the installed layout, in which flows/ and tasks/ are inside the package.
types: .venv/dev.installed
	rm -rf .venv/layout/halengine && mkdir -p .venv/layout/halengine
	ln -s $(abspath $(wildcard halengine/*) flows tasks) .venv/layout/halengine
	cd .venv/layout && ../bin/mypy --config-file ../../pyproject.toml

docs: .venv/dev.installed
	$(BIN)/mkdocs build

bench: .venv/bench.installed .venv-peers/installed
	set -e; for module in $(call modules,benchmarks); do $(BIN)/python -m $$module; done

validate: .venv/bench.installed
	set -e; for module in $(call modules,validation); do $(BIN)/python -m $$module; done

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "halengine needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/%.installed: requirements/%.txt requirements/build.txt pyproject.toml setup.py | .venv/pyvenv.cfg
	@echo "Installing the $* dependencies into .venv; the first time takes a minute or two."
	$(INSTALL) --require-hashes --no-deps -r requirements/build.txt -r $<
	$(INSTALL) --no-deps --no-build-isolation --editable .
	touch $@

# adelie needs an older numpy than ours, so the peers get their own environment.
.venv-peers/installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet adelie celer cleverly pandas skglm
	touch $@

# Only this target needs uv. One resolution pins every list, so they agree with each other.
lock:
	uv lock
	$(call pin,runtime,--no-default-groups --all-extras)
	$(call pin,build,--only-group build)
	$(call pin,dev,--all-extras)
	$(call pin,bench,--all-extras --group bench)
	rm uv.lock

pin = uv export --quiet --frozen --no-emit-project --no-header --no-annotate $(2) --output-file requirements/$(1).txt

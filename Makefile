ENV := $(CURDIR)/.conda
PYTHON := "$(ENV)/bin/python"
# An activated shell has these as functions, which make cannot see, and exports their paths instead.
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || echo "$${MAMBA_EXE:-$$CONDA_EXE}")
export PYTHONNOUSERSITE := 1

.PHONY: env demo test lint

env: .conda/.installed

demo: env
	$(PYTHON) -m d2necks demo

test: env
	$(PYTHON) -m pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile

lint: env
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

.conda/.created: environment.yml
	@test -n "$(CONDA)" || { \
	  echo "error: the set-up needs micromamba, mamba or conda, and none is on PATH."; \
	  echo "Install micromamba (https://mamba.readthedocs.io), or see the README to use your own Detectron2."; \
	  exit 1; } >&2
	rm -rf .conda
	CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true "$(CONDA)" env create --quiet --prefix "$(ENV)" --file environment.yml
	touch $@

.conda/.installed: .conda/.created pyproject.toml setup.py
	$(PYTHON) -m pip install --quiet --root-user-action=ignore --editable ".[dev,onnx]"
	touch $@

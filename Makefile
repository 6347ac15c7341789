ENV := $(CURDIR)/.conda
PYTHON := "$(ENV)/bin/python"
# An activated shell has these as functions, which make cannot see, and exports their paths instead.
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || echo "$${MAMBA_EXE:-$$CONDA_EXE}")
CREATE = "$(CONDA)" create --yes --quiet --override-channels --channel conda-forge
VERSION := $(shell cat .python-version)
PACKAGES := .conda/lib/python$(VERSION)/site-packages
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

# Detectron2 has no build for this Python, and d2necks calls none of its compiled operators.
# So its Python files are taken from conda-forge's package, and its compiled module is left empty.
.conda/.created: .python-version
	@test -n "$(CONDA)" || { \
	  echo "error: the set-up needs micromamba, mamba or conda, and none is on PATH."; \
	  echo "Install micromamba (https://mamba.readthedocs.io), or see the README to use your own Detectron2."; \
	  exit 1; } >&2
	rm -rf .conda
	$(CREATE) --prefix "$(ENV)" python=$(VERSION) pip
	$(CREATE) --prefix "$(ENV)/unpacked" --no-deps 'detectron2=0.6=cpu_py313*'
	mv .conda/unpacked/lib/python3.13/site-packages/detectron2 $(PACKAGES)
	rm -r .conda/unpacked $(PACKAGES)/detectron2/_C.*
	touch $(PACKAGES)/detectron2/_C.py
	touch $@

.conda/.installed: .conda/.created pyproject.toml setup.py
	$(PYTHON) -m pip install --quiet --root-user-action=ignore --editable ".[dev,onnx]"
	touch $@

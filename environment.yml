# The compiled parts. `make env` adds the project and the rest of pyproject.toml with pip.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - detectron2=0.6
  - pytorch>=2.10
  - torchvision
  - fvcore
  - pycocotools
  - timm
  - pip

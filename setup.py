"""Maps the packages to their folders. The metadata is in pyproject.toml."""

from setuptools import find_namespace_packages, find_packages, setup

config_folders = find_namespace_packages("configs", exclude=["*__pycache__"])

setup(
    packages=[
        *find_packages(include=["d2necks*"]),
        "msba",
        "bft",
        "d2necks.configs",
        *(f"d2necks.configs.{folder}" for folder in config_folders),
    ],
    package_data={"d2necks.evaluation.pages": ["templates/*.html"]},
    package_dir={
        "d2necks": "d2necks",
        "msba": "projects/MSBA/msba",
        "bft": "projects/BFT/bft",
        "d2necks.configs": "configs",
    },
)

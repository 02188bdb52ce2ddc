"""Only the list of packages is here, since pyproject.toml cannot both search for them and move one."""

from setuptools import find_packages, setup

setup(packages=[*find_packages(include=["vinpaint*"]), "vinpaint.models"], package_dir={"vinpaint.models": "models"})

"""The two data folders lie beside the package, and ship inside it. All else is in pyproject.toml."""

from setuptools import find_packages, setup

DATA = {"gridse.feeders": "feeders", "gridse.load_profiles": "load_profiles"}

setup(packages=[*find_packages(include=["gridse*"]), *DATA], package_dir={"gridse": "gridse", **DATA})

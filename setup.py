"""The layout of the wheel, which `pyproject.toml` cannot state without listing every package."""

from setuptools import find_namespace_packages, setup

INSIDE = {"halengine.flows": "flows", "halengine.tasks": "tasks", "halengine.examples": "data"}
"""Folders at the top of the repository, by the name under which they are installed."""

setup(
    packages=[
        *find_namespace_packages(include=["halengine", "halengine.*"], exclude=["*.__pycache__"]),
        *INSIDE,
    ],
    package_dir={"halengine": "halengine", **INSIDE},
    package_data={"halengine.report.templates": ["*"], "halengine.examples": ["*/*.*"]},
)

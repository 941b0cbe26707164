"""The layout of the wheel, which `pyproject.toml` cannot state without listing every package."""

from tempfile import TemporaryDirectory

from setuptools import find_namespace_packages, setup

INSIDE = {"halengine.flows": "flows", "halengine.tasks": "tasks", "halengine.examples": "data"}
"""Folders at the top of the repository, by the name under which they are installed."""

# A build folder that is used again would put modules that have since been deleted into the wheel.
with TemporaryDirectory() as build:
    setup(
        packages=[
            *find_namespace_packages(include=["halengine", "halengine.*"], exclude=["*.__pycache__"]),
            *INSIDE,
        ],
        package_dir={"halengine": "halengine", **INSIDE},
        package_data={"halengine.report.templates": ["*"], "halengine.examples": ["*/*.*"]},
        options={"build": {"build_base": build}},
    )

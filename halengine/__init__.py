"""Treatment effects from trial and real-world data, by the highly adaptive lasso and TMLE."""

from importlib import import_module
from typing import Any

from halengine.errors import InputError
from halengine.version import __version__

# Imported on first use, so that the command line starts without numba or scikit-learn.
_HOMES = {
    "analyze": "halengine.pipeline.run",
    "simulate": "halengine.simulation.run",
    "Results": "halengine.results.results",
    "HALRegressor": "halengine.learners.estimators",
    "HALClassifier": "halengine.learners.estimators",
    "HALHazard": "halengine.learners.conditional",
    "HALDensity": "halengine.learners.conditional",
    "SuperLearnerRegressor": "halengine.learners.super_learner",
    "SuperLearnerClassifier": "halengine.learners.super_learner",
}

__all__ = ["InputError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'halengine' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)

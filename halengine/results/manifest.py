"""The manifest: what a run did, in enough detail to repeat it. It holds no patient data."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from llvmlite.binding import get_host_cpu_name

from halengine.cohort.cohort import Cohort
from halengine.pipeline.keys import NUMERICAL_PACKAGES, engine_fingerprint
from halengine.version import __version__

if TYPE_CHECKING:
    from halengine.pipeline.plan import Plan  # reading a manifest should not load the estimators

MANIFEST_FORMAT = 1

Manifest = dict[str, Any]


@dataclass(frozen=True)
class StepRecord:
    stage: str
    label: str
    key: str
    cached: bool


def make_manifest(plan: "Plan", cohort: Cohort, steps: Sequence[StepRecord]) -> Manifest:
    # The rows that each fit saw. An analysis's `population` is another thing: whom its effect is about.
    fits = [job for job in plan.jobs if job.step.stage != "target"]
    populations = {job.key: dict(job.step).get("population") for job in fits}
    return {
        "format": MANIFEST_FORMAT,
        "finished": now(),
        "study": plan.study.model_dump(mode="json"),
        "analyses": [analysis.model_dump(mode="json") for analysis in plan.analyses],
        "plan_hash": plan.study.fingerprint(),
        "seed": plan.study.seed,
        "folds": int(cohort.folds[0].max()) + 1,
        "repeats": len(cohort.folds),
        "cohort_hash": cohort.key,
        **environment(),
        "steps": [
            asdict(step) | ({"population": populations[step.key]} if populations.get(step.key) else {})
            for step in steps
        ],
    }


def environment() -> dict[str, Any]:
    """All that can change a number, beyond the data and the plan."""
    return {
        "engine_hash": engine_fingerprint(),
        "software": dict(_software()),
        "platform": f"{platform.system()} {platform.machine()}",
        "processor": get_host_cpu_name(),
    }


def key_of(manifest: Manifest, stage: str) -> str:
    """The key of a stage that has one step: `fuse` for the cohort, `report` for the results."""
    return next(step["key"] for step in manifest["steps"] if step["stage"] == stage)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def instant() -> str:
    """The time, finely enough to order runs that overlap. Such texts sort as their times do."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


@cache
def _software() -> dict[str, str]:
    packages = {name: version(name) for name in sorted([*NUMERICAL_PACKAGES, "pandas", "pyarrow"])}
    return {"halengine": __version__, "python": platform.python_version(), **packages}

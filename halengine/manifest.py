"""The manifest: what a run did, in enough detail to repeat it. It holds no patient data."""

import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from typing import Any

from halengine.cohort.cohort import Cohort
from halengine.keys import NUMERICAL_PACKAGES, engine_fingerprint
from halengine.plan import Plan
from halengine.version import __version__

MANIFEST_FORMAT = 1


@dataclass(frozen=True)
class StepRecord:
    stage: str
    label: str
    key: str
    cached: bool


def make_manifest(plan: Plan, cohort: Cohort, steps: Sequence[StepRecord]) -> dict[str, Any]:
    return {
        "format": MANIFEST_FORMAT,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "study": plan.study.model_dump(mode="json"),
        "analyses": [analysis.model_dump(mode="json") for analysis in plan.analyses],
        "plan_hash": plan.study.fingerprint(),
        "seed": plan.study.seed,
        "cohort_hash": cohort.key,
        "engine_hash": engine_fingerprint(),
        "software": dict(_software()),
        "platform": f"{platform.system()} {platform.machine()}",
        "steps": [asdict(step) for step in steps],
    }


@cache
def _software() -> dict[str, str]:
    packages = {name: version(name) for name in sorted([*NUMERICAL_PACKAGES, "pandas", "pyarrow"])}
    return {"halengine": __version__, "python": platform.python_version(), **packages}

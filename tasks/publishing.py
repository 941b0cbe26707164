"""The close of the analysis flow: the publish task, and what Prefect is told of the run."""

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.artifacts import create_markdown_artifact

from halengine.pipeline.failures import RunError, discreetly
from halengine.pipeline.plan import Plan
from halengine.refresh.attempt import Attempt, Run
from halengine.refresh.look import Look
from halengine.refresh.status import read_status, record_failure
from halengine.results.manifest import StepRecord, instant
from halengine.tasks.steps import make_task


def publish(attempt: Attempt, plan: Plan, steps: Sequence[StepRecord], look: Look) -> Run | None:
    def write() -> Run | None:
        with discreetly("writing the results"):
            return attempt.publish(plan, steps, look)

    run = make_task(write, "publish", "publish")()
    return run and announce(run, attempt.history)


def announce(run: Run, history: str) -> Run:
    """Log the run's summary, and make it the study's latest artifact unless newer data have one."""
    logger = get_run_logger()
    logger.info("%s", run.summary)
    if run.state != "superseded":
        try:
            create_markdown_artifact(
                textwrap.indent(run.summary, "    "),  # a code block, in which the user's labels stay text
                key=re.sub("[^a-z0-9]+", "-", f"halengine {history}".lower()),
                description=f"Run {run.run_id}",
            )
        except httpx.HTTPError:  # The run has ended as it has, whatever the server hears of it.
            logger.warning("The summary could not be saved as an artifact.")
    return run


def record_crash(flow: Any, flow_run: Any, state: Any) -> None:
    """A scheduled run that is killed, or cannot start, has this called by the process that launched it."""
    out = Path(flow_run.parameters["out"])
    if flow_run.deployment_id and out.is_absolute():
        error = RunError("The run's process was stopped or ran out of memory. Finished steps are kept.")
        record_failure(out, read_status(out).get("running_since") or instant(), error)

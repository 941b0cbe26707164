"""The Prefect flows, installed as `halengine.flows`."""

import halengine.tasks  # noqa: F401 - switches telemetry off before Prefect is imported
from halengine.flows.analysis import analyse_study
from halengine.flows.simulation import simulate_study
from halengine.refresh.attempt import HeldError, Run

__all__ = ["HeldError", "Run", "analyse_study", "simulate_study"]

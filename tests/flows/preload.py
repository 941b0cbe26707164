"""What every command would otherwise import and build for itself."""

import gc
import tempfile
from importlib import import_module
from pathlib import Path

import halengine
from tests.flows.studies import LINEAR, SETTINGS, patients

OURS = (
    "halengine.flows.analysis",
    "halengine.cli.app",
    "halengine.cli.launch",
    "halengine.query.command",
    "halengine.audit.verify",
)
LOADED_LATE_BY_PREFECT = ("fastapi", "graphviz")

for module in OURS + LOADED_LATE_BY_PREFECT:
    import_module(module)
with tempfile.TemporaryDirectory() as folder:
    halengine.analyze(patients(100), **SETTINGS, learners=LINEAR).report(Path(folder, "report.html"))
gc.freeze()  # a collection in a fork would copy every page

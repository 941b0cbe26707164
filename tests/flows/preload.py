"""What every command would otherwise import and build for itself."""

import bz2
import gc
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path

import halengine
from halengine.pipeline.intake import Intake
from halengine.store.engines import keep_engine
from halengine.store.parquet import open_store
from tests.flows.studies import LINEAR, SETTINGS, Project, patients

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
bz2.compress = cache(bz2.compress)  # every new store is given the same source
with tempfile.TemporaryDirectory() as folder:
    halengine.analyze(patients(100), **SETTINGS, learners=LINEAR).report(Path(folder, "report.html"))
    project = Project(Path(folder)).write()
    intake = Intake(project.study, open_store(project.store))
    assert intake.cohort_key
    keep_engine(intake.store.files)
gc.freeze()  # a collection in a fork would copy every page

"""What every command would otherwise import and build for itself."""

import halengine
import tasks.query
import tasks.verify  # noqa: F401
from tests.flows.studies import SETTINGS, patients

halengine.analyze(patients(100), **SETTINGS)

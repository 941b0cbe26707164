"""The Prefect tasks, installed as `halengine.tasks`."""

import os

from halengine.pipeline.telemetry import NO_TELEMETRY

os.environ.update(NO_TELEMETRY)

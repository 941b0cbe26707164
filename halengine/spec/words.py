"""What a study says for its report alone. None of it changes a number or a hash."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Field, Tag

from halengine.spec.base import Settings

Text = Annotated[str, Field(pattern=r"\S")]


def _as_text(code: Any) -> str:
    """A study file's keys are always text, and Python's may be numbers."""
    return str(code)


def _form(given: Any) -> str:
    return "<levels>" if isinstance(given, Mapping) else "<text>"


Code = Annotated[str, BeforeValidator(_as_text)]
Words = Annotated[
    Annotated[Text, Tag("<text>")] | Annotated[dict[Code, Text], Tag("<levels>")],
    Discriminator(_form),
]
"""A label, or a table of one under `label` and of each level's under its code."""


class TargetTrial(Settings):
    """The randomised trial that the study emulates. The report sets each part beside what was done."""

    eligibility: str | None = None
    treatments: str | None = None
    assignment: str | None = None
    time_zero: str | None = None
    follow_up: str | None = None
    outcome: str | None = None
    contrast: str | None = None
    """Such as the effect of assignment, or of following the protocol."""
    analysis: str | None = None

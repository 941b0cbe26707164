"""When a refresh is held instead of published."""

from typing import Annotated, Literal

from pydantic import Field

from halengine.spec.base import Settings


class Gates(Settings):
    """When a refresh is held instead of published. These change no estimate and no hash."""

    vanished: Annotated[float, Field(ge=0, le=1)] = 0.02
    """The share of a source's rows, or of a column's values, that may vanish."""
    units: Annotated[float, Field(gt=1)] | Literal[False] = 1.5
    """The factor by which new values must differ to look like other units; false turns this gate off."""
    drift: Annotated[float, Field(ge=0, le=5)] = 0.3
    """The change in new values' mean and spread, in standard deviations, that counts as ordinary."""
    cut_short: bool = True
    """Whether to hold a file that seems to stop in the middle of a row."""

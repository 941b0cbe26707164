"""The base of all settings, and the translation of validation failures into plain messages."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from halengine.errors import did_you_mean, refuse


class Settings(BaseModel):
    """Immutable settings in which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True, serialize_by_alias=True
    )

    @model_validator(mode="before")
    @classmethod
    def _name_unknown_keys(cls, given: Any) -> Any:
        if isinstance(given, Mapping) and cls.model_config["extra"] == "forbid":
            known = [field.alias or name for name, field in cls.model_fields.items()]
            unknown = [
                f"unknown key {key!r}."
                + (did_you_mean(str(key), known) or f" Keys here: {', '.join(known)}.")
                for key in given
                if key not in known
            ]
            if unknown:
                raise ValueError(" ".join(unknown))
        return given

    @classmethod
    def parse(cls, given: Any, where: str = "") -> Self:
        """Validate `given`, or raise one `InputError` that lists every problem found at `where`."""
        try:
            return cls.model_validate(given)
        except ValidationError as failure:
            problems = [_describe(error, where) for error in failure.errors()]
        refuse(problems)
        raise AssertionError("a validation error lists at least one problem")


def listed(given: Any) -> Any:
    """Let a single value stand for a list of one."""
    if given is None:
        return ()
    return (
        (given,) if isinstance(given, str | Mapping | BaseModel) or not isinstance(given, Iterable) else given
    )


def _describe(error: ErrorDetails, where: str) -> str:
    # The offending value is left out: it may be a password. Union tags are written "<tag>".
    keys = [f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in error["loc"]]
    place = (where + "".join(key for key in keys if not key.startswith(".<"))).lstrip(".")
    if error["type"] == "missing":
        return f"{place}: this key is required. Add it."
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    message += "" if message.endswith("?") else "."
    return f"{place}: {message}" if place else message

"""Which combinations of parts run. The refusals and the manual's table both come from here."""

from collections.abc import Collection, Mapping

from halengine.errors import did_you_mean
from halengine.estimation.catalogue import PARTS, choices, part
from halengine.estimation.part import Part
from halengine.estimation.periods.adherence import Sustained

Choice = Mapping[str, str | None]
"""A part's name for each axis; None where the axis is not used."""

AXES = ("outcome", "estimand", "population", "estimator", "borrowing", "adherence", "interval")
ALWAYS = ("name", "role", "learners", "alpha", "seed", "planned_size", "planned_std_errors", *AXES)
"""The keys that every analysis takes."""
GIVEN = ("design", "outcome")
"""The axes that the study settles."""


def refusal(choice: Choice, keys: Collection[str] = ()) -> str | None:
    """Why these parts, with these further keys, do not run; with what to change so that they do."""
    if clash := _clash(choice):
        first, second = clash
        remedies = [
            f"`{axis}` from {', '.join(others)}"
            for axis in clash
            if axis not in (*GIVEN, "adherence") and (others := alternatives(choice, axis))
        ]
        remedy = f"Choose {', or '.join(remedies)}." if remedies else f"Remove `{first}`."
        return f"T{_named(choice, first)[1:]} is not available with {_named(choice, second)}. {remedy}"
    parts = _parts(choice)
    taken = [key for own in parts for key in own.keys if not any(key in other.refuses for other in parts)]
    for key in keys:
        if key not in (*ALWAYS, *taken):
            if not any(key in own.keys for own in PARTS):
                listed = [name for name in dict.fromkeys((*ALWAYS, *taken)) if name != "planned_std_errors"]
                hint = did_you_mean(key, listed) or f" Keys here: {', '.join(listed)}."
                return f"unknown key {key!r}.{hint}"
            blamed = [own for own in parts if key in own.refuses]
            blamed = blamed or [
                own for own in parts if any(key in o.keys for o in choices(own.axis).values())
            ]
            unused = (
                "a study with no `period`" if key in Sustained.keys else "an analysis that does not borrow"
            )
            place = _named(choice, blamed[0].axis) if blamed else unused
            if key in Sustained.keys and choice.get("adherence"):
                place = f"the adherence {choice['adherence']!r}"
            return f"The key {key!r} does not apply to {place}. Remove it."
    return None


def alternatives(choice: Choice, axis: str) -> list[str]:
    """The names on one axis with which the rest of `choice` runs."""
    return [name for name in choices(axis) if not _clash({**choice, axis: name})]


def support_table() -> str:
    """In Markdown: each part that does not go with everything, and what it goes with."""
    rows = ["| Choice | Runs only with | Does not take |", "| --- | --- | --- |"]
    for own in PARTS:
        if own.only or own.refuses:
            only = "; ".join(f"{axis} {_listed(names)}" for axis, names in own.only.items())
            rows.append(f"| {own.axis} `{own.name}` | {only} | {_listed(own.refuses)} |")
    return "\n".join(rows)


def _parts(choice: Choice) -> list[type[Part]]:
    return [choices(axis)[name] for axis, name in choice.items() if name is not None]


def _clash(choice: Choice) -> tuple[str, str] | None:
    for own in _parts(choice):
        for axis, name in choice.items():
            if name is not None and not own.goes_with(axis, name):
                return (axis, own.axis) if own.axis in (*GIVEN, "adherence") else (own.axis, axis)
    return None


def _named(choice: Choice, axis: str) -> str:
    name = str(choice[axis])
    if axis == "adherence":
        return "a study with `period`"
    if axis == "design":
        return part(axis, name).noun
    return f"a {name.replace('_', '-')} outcome" if axis == "outcome" else f"the {axis} {name!r}"


def _listed(names: Collection[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)

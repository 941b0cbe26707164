"""The regimes of a study with periods, in words. Each function gives nothing for any other study."""

from typing import Any

Row = dict[str, Any]

KEYS = ("adherence", "grace", "rules")
"""Analyses that differ in these ask different questions."""


def same_regimes(one: Row, other: Row) -> bool:
    return all(one.get(key) == other.get(key) for key in KEYS)


def enforces(analysis: Row) -> bool:
    """Whether it imagines treatment other than what followed the first period."""
    return analysis.get("adherence") == "sustained" and bool(analysis["switches"] or analysis["rules"])


def title(analysis: Row) -> str:
    if not enforces(analysis):
        return "intention to treat" * (analysis.get("adherence") == "initial")
    if analysis["rules"]:
        return f"rules {', '.join(analysis['rules'])}"
    return "per protocol" + f", starting within {analysis['grace']} periods" * (analysis["grace"] > 1)


def supposing(analysis: Row) -> str:
    """What an adjusted estimate imagines, to follow "The result is the effect"."""
    if not enforces(analysis):
        initial = "of the first period's treatment, whatever followed, " * analysis["switches"]
        return f"{initial}had no one dropped out" * bool(analysis.get("adherence"))
    kept = "followed each rule" if analysis["rules"] else "kept to each treatment"
    grace = f", with {analysis['grace']} periods in which to start it," * (analysis["grace"] > 1)
    return f"had everyone {kept} throughout{grace} and no one dropped out"

"""Numbers as a reader wants them: no more digits than their uncertainty earns."""

import math
from collections.abc import Sequence

ABSENT = "\N{EN DASH}"
LARGEST_FIXED = 1e12
MOST_DECIMALS = 8


def fixed(value: float | None, decimals: int) -> str:
    if value is None:
        return ABSENT
    if math.isinf(value):
        return "infinity" if value > 0 else "-infinity"
    if abs(value) >= LARGEST_FIXED or (decimals > MOST_DECIMALS and value != 0):
        return f"{value:.2e}"
    return f"{value:z,.{min(decimals, MOST_DECIMALS)}f}"


def decimals_for(size: float | None, digits: int) -> int:
    """The decimal places that show `size` to so many significant digits."""
    if not size or math.isinf(size):
        return 0
    return max(digits - 1 - math.floor(math.log10(abs(size))), 0)


def number(value: float | None, digits: int = 3) -> str:
    return fixed(value, decimals_for(value, digits))


def plain(value: float | str | None) -> str:
    """A value that someone chose, such as a dose or a horizon, with no padding zeros."""
    if isinstance(value, str):
        return value
    text = number(value, 5)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def alike(values: Sequence[float], *, exact: bool = False) -> list[str]:
    """Values that stand together, to the same decimal places: as few as they need, or their range earns."""
    needed = max(len(plain(value).partition(".")[2]) for value in values)
    earned = decimals_for(max(values) - min(values), 3) if len(set(values)) > 1 and not exact else needed
    return [fixed(value, min(needed, earned)) for value in values]


def count(value: float | str | None) -> str:
    """A count that is hidden comes as text already."""
    return value if isinstance(value, str) else fixed(value, 0)


def percent(share: float | None, decimals: int = 1) -> str:
    return ABSENT if share is None else f"{fixed(100 * share, decimals)}%"


def p_value(value: float | None) -> str:
    return "<0.001" if value is not None and value < 0.001 else fixed(value, 3)


def stated_p(value: float | None) -> str:
    return f"p = {p_value(value)}".replace("= <", "< ")


def with_limits(
    estimate: float | None,
    lower: float | None,
    upper: float | None,
    null: float = 0.0,
    beside: int | None = None,
) -> tuple[str, str]:
    """An estimate and its interval; no interval gives empty text.

    `beside` is the decimal places of its neighbours, which it shares unless it is much more precise.
    """
    own = precision(estimate, lower, upper, null)
    decimals = own if beside is None else max(beside, own - 1)
    if lower is None or upper is None:
        return fixed(estimate, decimals), ""
    # A limit that is rounded onto the null would hide which side it lies on.
    for _ in range(3):
        decimals += any(limit != null and round(limit, decimals) == null for limit in (lower, upper))
    return fixed(estimate, decimals), f"{fixed(lower, decimals)} to {fixed(upper, decimals)}"


def precision(estimate: float | None, lower: float | None, upper: float | None, null: float = 0.0) -> int:
    """The decimal places that show about two digits of the standard error."""
    if lower is None or upper is None or not 0 < upper - lower < math.inf:
        return decimals_for(estimate, 3)
    if null and estimate:
        # Ratios are read to two decimals, and a vast upper limit must not round the rest away.
        return decimals_for(min(upper - lower, estimate, 0.5), 2)
    return decimals_for((upper - lower) / 4, 2)


def estimate_text(
    estimate: float | None,
    lower: float | None,
    upper: float | None,
    null: float = 0.0,
    beside: int | None = None,
) -> str:
    centre, limits = with_limits(estimate, lower, upper, null, beside)
    return f"{centre} ({limits})" if limits else centre

"""What SAS, Stata and SPSS mean by a number: dates and times are counts, told by a display format."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from halengine.arrays import Floats

SAS_CALENDAR = (
    r"DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQ|YYQR)[BCDNPS]?|DOWNAME|JULDAY|JULIAN|MONNAME|MONTH|MONYY"
    r"|QTRR?|WEEK(DATE|DATX|DAY|[UVW])|WORDDAT[EX]|YEAR|YYMON|YYWEEK[UVW]|(B|E|IS)8601DA|NLDATE\w*"
    r"|[A-Z]{3}DF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|MINGUO|NENGO|HE?B?DATE"
)
SAS_MOMENTS = (
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC|WEEKV)|(B|E|IS)8601(D[NTXZ]|LX)|NLDATM\w*"
    r"|[A-Z]{3}DFDT"
)
SAS_CLOCKS = r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|(B|E|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)"
WIDTH = r"\d*\.?\d*"
MICROSECONDS = {"ms": 1e3, "s": 1e6, "D": 86_400e6}


@dataclass(frozen=True)
class Count:
    """What a stored number counts."""

    pattern: str
    """The display formats that say so."""
    unit: Literal["ms", "s", "D", "week", "M"]
    since: str | None = None
    """None for a length of time."""
    step: int = 1


SAS = (
    Count(f"(?i:{SAS_MOMENTS}){WIDTH}", "s", "1960-01-01"),
    Count(f"(?i:{SAS_CALENDAR}){WIDTH}", "D", "1960-01-01"),
    Count(f"(?i:{SAS_CLOCKS}){WIDTH}", "s"),
)
COUNTS: dict[str, Sequence[Count]] = {
    "sas7bdat": SAS,
    "xpt": SAS,
    "stata": (
        Count(r"%-?t[cC](HH|Hh|hH|hh|MM|mm|SS|ss|\.s+|[aA]\.?[mM]\.?|[:._])+", "ms"),
        Count(r"%-?t[cC].*", "ms", "1960-01-01"),
        Count(r"%-?t?d.*", "D", "1960-01-01"),
        Count(r"%-?tw.*", "week", "1960"),
        Count(r"%-?tm.*", "M", "1960-01"),
        Count(r"%-?tq.*", "M", "1960-01", step=3),
        Count(r"%-?th.*", "M", "1960-01", step=6),
    ),
    "spss": (
        Count(f"([AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS){WIDTH}", "s", "1582-10-14"),
        Count(f"[DM]?TIME{WIDTH}", "s"),
    ),
}


def as_time(numbers: Floats, program: str, display: str) -> pa.Array | None:
    """The numbers as dates or lengths of time, if their display format says that they are."""
    count = next((count for count in COUNTS[program] if re.fullmatch(count.pattern, display)), None)
    if count is None:
        return None
    gaps, numbers = np.isnan(numbers), np.nan_to_num(numbers)
    if count.unit == "week":  # Stata's years have 52 weeks, of which the last is long.
        years, weeks = np.divmod(numbers.astype(np.int64), 52)
        moments = (np.datetime64(count.since, "Y") + years).astype("M8[D]") + 7 * weeks
    elif count.unit == "M":
        moments = np.datetime64(count.since, "M") + count.step * numbers.astype(np.int64)
    else:
        numbers = np.floor(numbers) if count.unit == "D" else numbers
        elapsed = np.rint(numbers * MICROSECONDS[count.unit]).astype("m8[us]")
        if count.since is None:
            return pa.array(elapsed, mask=gaps)
        moments = np.datetime64(count.since, "us") + elapsed
    days = moments.astype("M8[D]")
    return pa.array(days if (days == moments).all() else moments, mask=gaps)


def untruncated(numbers: Floats, width: int, program: str) -> Floats:
    """SAS numbers of under 8 bytes, which are cut and not rounded, as the shortest decimals that fit."""

    def shortest(number: float) -> float:
        if number % 1 == 0 or math.isnan(number):
            return number
        size, exponent = abs(number), math.frexp(number)[1]
        # A transport file has hexadecimal floats, and a data set has IEEE's.
        last_bit = (
            4 * math.ceil(exponent / 4) - 8 * (width - 1) if program == "xpt" else exponent + 11 - 8 * width
        )
        end = size + 2.0**last_bit
        fitting = (float(f"{(size + end) / 2:.{digits}e}") for digits in range(17))
        return math.copysign(next((short for short in fitting if size <= short < end), size), number)

    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([shortest(number) for number in distinct.tolist()], dtype=float)[places]

"""Levels of a category that look like slips of the keyboard."""

import re
from collections.abc import Iterator, Mapping

RARER = 5
"""A slip is at least this many times rarer than the level that was meant."""
PUNCTUATION = re.compile(r"[\s.,;:!?'\"`_/\\()]+|(?<=[^\W\d])-(?=[^\W\d])")
MARKS = re.compile(r"\d+|\b\w{1,3}\b|[-+<>=≤≥]")
"""What tells real levels apart by one character: Stage II and III, Site 1 and 2, A+ and A-."""


def likely_slips(sizes: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    """Each level that differs from a commoner one by punctuation or by one letter, with that one."""
    levels = [
        (label, PUNCTUATION.sub("", word), re.findall(r"\d+", word), MARKS.findall(word))
        for label in sorted(sizes, key=lambda label: -sizes[label])
        if any(map(str.isalpha, word := label.casefold()))
    ]
    for place, (label, letters, digits, marks) in enumerate(levels):
        for other, other_letters, other_digits, other_marks in levels[:place]:
            if (letters, digits) == (other_letters, other_digits) or (
                sizes[other] >= RARER * sizes[label]
                and marks == other_marks
                and len(other_letters) > 3
                and _one_edit_apart(letters, other_letters)
            ):
                yield label, other
                break


def _one_edit_apart(one: str, other: str) -> bool:
    """One letter added, dropped or changed, or two neighbours swapped."""
    for _ in range(2):
        while one and one[-1:] == other[-1:]:
            one, other = one[:-1], other[:-1]
        one, other = one[::-1], other[::-1]
    return max(len(one), len(other)) <= 1 or (len(one) == 2 and one == other[::-1])

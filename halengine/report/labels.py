"""The words for variables, levels, sources and analyses: the study's `labels`, then those of its files."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

OWN = "label"
"""The key of a variable's own label, among those of its levels."""
CODE = re.compile(r"[-+.\d]+(e[-+]\d+)?|true|false|yes|no|.", re.IGNORECASE)
TRUTHS = {"true": "1", "false": "0"}
SQL_TOKEN = re.compile(r"""'(?:[^']|'')*'|"([^"]+)"|\b([^\W\d]\w*)\b|[<>!]=|<>""")
SIGNS = {"<=": "≤", ">=": "≥", "!=": "≠", "<>": "≠"}

Given = Mapping[str, str | Mapping[str, str]]


class Labels:
    """Whatever has no label is shown as it is typed."""

    def __init__(self, *layers: Given) -> None:
        """A later layer overrules an earlier one."""
        self._names: dict[str, str] = {}
        self._levels: dict[str, dict[str, str]] = {}
        for layer in layers:
            for name, given in layer.items():
                levels = {OWN: given} if isinstance(given, str) else dict(given)
                if OWN in levels:
                    self._names[name] = levels.pop(OWN)
                self._levels.setdefault(name, {}).update({_folded(k): text for k, text in levels.items()})
        for levels in self._levels.values():
            uses = Counter(levels.values())
            levels |= {code: f"{text} ({code})" for code, text in levels.items() if uses[text] > 1}

    def name(self, name: str) -> str:
        return self._names.get(name, name)

    def level(self, column: str, code: str) -> str:
        return self._levels.get(column, {}).get(_folded(code), code)

    def heading(self, name: str) -> str:
        """`name`, to begin a line with. A column's own spelling is kept."""
        return capital(self._names[name]) if name in self._names else name

    def feature(self, column: str, code: str | None) -> str:
        """A covariate or one of its levels, to begin a line with."""
        if not code:
            stem = column.removesuffix(" (missing)")
            return self.heading(stem) + column[len(stem) :]
        level = self.level(column, code)
        is_code = level == code and CODE.fullmatch(code)
        return f"{self.heading(column)}{' = ' if is_code else ': '}{level}"

    def value(self, column: str, code: str) -> str:
        """A level that must make sense alone, as an arm must. A bare code needs its column."""
        level = self.level(column, code)
        return f"{self.name(column)} = {level}" if CODE.fullmatch(level) else level

    def condition(self, text: str, columns: Sequence[str]) -> str:
        """A subgroup as it is stored, such as "sex = 1, site = North", in words."""
        _, *pieces = re.split(rf"(?:^|, )({'|'.join(map(re.escape, columns))}) = ", text)
        pairs = zip(pieces[::2], pieces[1::2], strict=True) if columns else ()
        return ", ".join(f"{self.name(name)} = {self.level(name, code)}" for name, code in pairs) or text

    def criterion(self, sql: str) -> str:
        """An eligibility criterion, with its columns and signs as a reader writes them."""
        return SQL_TOKEN.sub(
            lambda found: self._names.get(found[1] or found[2]) or SIGNS.get(found[0], found[0]), sql
        )

    def in_sentence(self, text: str) -> str:
        """A stored sentence in the reader's words. A name may be a common word, so its context decides."""
        return self._mention.sub(self._reworded, text) if self._levels else text

    @cached_property
    def _mention(self) -> re.Pattern[str]:
        name = "|".join(map(re.escape, sorted(self._levels, key=len, reverse=True)))
        return re.compile(
            rf"'(?P<quoted>{name})'|\b(?P<column>{name})(?P<sign> = | other than )(?P<code>-?\w+(?:\.\d+)?)"
            rf"|(?P<lead>\b(?:for|in|of|and|with) |, )(?P<bare>{name})"
            r"(?=$|[,.:]| (?:and|are|is|in|above|up to|\(missing\))(?!\w))"
        )

    def _reworded(self, found: re.Match[str]) -> str:
        if column := found["column"]:
            return f"{self.name(column)}{found['sign']}{self.level(column, found['code'])}"
        if found["quoted"]:
            return f"“{self.name(found['quoted'])}”"
        return found["lead"] + self.name(found["bare"])


def capital(text: str) -> str:
    """A first word that has capitals of its own, such as "eGFR", is left alone."""
    first = text.partition(" ")[0]
    return text[:1].upper() + text[1:] if first.islower() else text


def _folded(code: str) -> str:
    """True, 1 and 1.0 are one level, as are two spellings that differ in case."""
    word = code.strip().casefold()
    return TRUTHS.get(word) or re.sub(r"^(-?\d+)\.0*$", r"\1", word)

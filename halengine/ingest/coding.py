"""What a study says about one column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from halengine.cohort.cells import as_text, fold
from halengine.spec.study import Label


@dataclass(frozen=True)
class Coding:
    missing: Sequence[Label] = ()
    recode: Mapping[str, Label] = field(default_factory=dict)
    scale: float | None = None
    is_id: bool = False
    is_category: bool = False
    named_values: Sequence[Label] = ()
    """The values that the study calls by name. They show whether it means codes or value labels."""
    prefers_labels: bool = False
    lenient: bool = False
    """Nothing is known to use it, so it may stay text if it is ambiguous."""

    @property
    def named(self) -> set[str]:
        """The values, as the source has them, that the study mentions."""
        return {fold(as_text(value)) for value in self.recode or self.named_values}

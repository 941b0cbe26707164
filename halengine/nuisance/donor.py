"""External rows that are fitted beside a study's own."""

import numpy as np

from halengine.arrays import Bools
from halengine.cohort.cohort import Cohort
from halengine.spec.base import Settings


class Donor(Settings):
    """External rows that are modelled together: those of some sources, in some arms."""

    sources: tuple[str, ...]
    arms: tuple[int, ...]

    @property
    def name(self) -> str:
        return " + ".join(self.sources)

    def rows(self, cohort: Cohort) -> Bools:
        return cohort.frame["source"].isin(self.sources).to_numpy() & np.isin(cohort.arm, self.arms)

    def beside_trial(self, cohort: Cohort) -> Cohort:
        """The trial's rows, then the donor's. Each side's sampling weights have mean 1."""
        rows = cohort.rows_of("primary") | self.rows(cohort)
        if rows.all():
            return cohort
        frame = cohort.frame[rows].reset_index(drop=True)
        if "weight" in frame:
            frame["weight"] /= frame.groupby("external")["weight"].transform("mean")
        return Cohort(frame, cohort.layout)

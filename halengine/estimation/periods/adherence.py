"""What is given after the first period: the regimes that an analysis of a study with `period` compares."""

from typing import Any, ClassVar

import numpy as np

from halengine.cohort.cohort import Cohort
from halengine.cohort.history import History
from halengine.cohort.splits import FEWEST_IN_ARM
from halengine.estimation.part import Part, unless_numbers
from halengine.estimation.subgroups import subgroups
from halengine.nuisance.periods import count_treatments
from halengine.nuisance.regimes import Course, Regime

MOST_TARGETS = 12
"""Each period of a curve is a recursion of its own, so by default a long study shows this many."""


class Adherence(Part):
    axis = "adherence"
    only: ClassVar = {
        "design": ("cohort", "trial"),
        "outcome": ("continuous", "binary", "time_to_event"),
        "estimand": ("ate", "risk_ratio", "odds_ratio", "arm_means", "rmst"),
        "population": ("all",),
        "estimator": ("cv_tmle", "aipw", "unadjusted", "fusion", "trial_only"),
        "borrowing": ("protected",),
        "interval": ("wald",),
    }
    keys: ClassVar[tuple[str, ...]] = ("at", "history")
    refuses = ("fluctuation", "form")

    def regimes(self, cohort: Cohort) -> list[Regime]:
        """The reference comes first."""
        raise NotImplementedError

    @property
    def starts_with_arms(self) -> bool:
        """Whether each regime is its arm in the first period."""
        return not self.analysis.rules and self.analysis.grace == 1

    def courses(self, cohort: Cohort) -> list[Course]:
        history = History.of_study(cohort, self.analysis.outcome)
        return [Course(history, regime) for regime in self.regimes(cohort)]

    def shown(self, cohort: Cohort) -> list[int]:
        """The places of the periods at which the curves are given. The last is the horizon."""
        courses, points = self.courses(cohort), self.analysis.points
        history = courses[0].history
        if points:
            return sorted({*np.flatnonzero(np.isin(history.periods, points)).tolist(), history.horizon})
        groups = subgroups(history.cohort, *self.analysis.by).values()
        places = [
            place
            for place in range(history.horizon)
            if all(course.seen_at(place)[rows].any() for course in courses for rows in groups)
        ]
        return [*places, history.horizon][:: -(len(places) // MOST_TARGETS + 1)][::-1]

    def targets(self, cohort: Cohort) -> list[int]:
        """Those at which the outcome is estimated. A restricted mean adds up every period's risk."""
        shown = self.shown(cohort)
        return list(range(shown[-1] + 1)) if self.analysis.question.summary == "rmst" else shown

    def problems(self, cohort: Cohort) -> list[str]:
        analysis, history = self.analysis, History.of_study(cohort, self.analysis.outcome)
        if problems := unless_numbers(analysis.at, "periods", len(history.periods)):
            return problems
        if strays := [point for point in analysis.points if point not in history.periods]:
            return [f"`at` holds {strays[0]:g}, which is not a period up to the horizon. Give periods."]
        steps = np.diff(history.periods)
        if analysis.estimand == "rmst" and not (len(steps) and np.allclose(steps, steps[0])):
            return ["A restricted mean needs two or more periods, all of one length. Ask for 'ate'."]
        return self._unfollowed(history.cohort)

    def _unfollowed(self, cohort: Cohort) -> list[str]:
        if self.starts_with_arms:
            sizes = np.bincount(cohort.arm, minlength=len(cohort.layout.arms))
            if sizes.min() < FEWEST_IN_ARM:
                return [
                    f"Fewer than {FEWEST_IN_ARM} patients start in the arm "
                    f"{cohort.layout.arms[sizes.argmin()]!r}. Allow a later start with `grace`."
                ]
        targets, problems = self.targets(cohort), []
        for course in self.courses(cohort):
            for name, rows in subgroups(cohort, *self.analysis.by).items():
                if empty := [target for target in targets if not course.seen_at(target)[rows].any()]:
                    remedy = "Choose an earlier `horizon`" if empty[-1] == targets[-1] else "Change `at`"
                    problems.append(
                        f"No one{' in one of the subgroups' * bool(name)} who follows {course.regime.name!r} "
                        f"has the outcome observed in period {course.history.periods[empty[0]]:g}. {remedy}."
                    )
        return list(dict.fromkeys(problems))


class Sustained(Adherence):
    """The per-protocol effect."""

    name = "sustained"
    keys = (*Adherence.keys, "grace", "rules")

    def regimes(self, cohort: Cohort) -> list[Regime]:
        if rules := list(self.analysis.rules.items()):
            return [Regime(name=name, rule=column) for name, column in (rules[-1], *rules[:-1])]
        return [
            Regime(name=label, arm=arm, grace=self.analysis.grace if arm else 1)
            for arm, label in enumerate(cohort.layout.arms)
        ]

    def describe(self, cohort: Cohort) -> str:
        analysis = self.analysis
        if analysis.rules:
            listed = ", ".join(f"{name} (column {column})" for name, column in analysis.rules.items())
            return f"The comparison is of these rules, each followed in every period: {listed}."
        if analysis.grace > 1:
            return (
                f"The comparison is of starting treatment within {analysis.grace} periods and then keeping "
                "to "
                "it, against control throughout. Within those periods people start when they did; any who "
                "have not by the last are taken to start then."
            )
        if not cohort.layout.switches:
            return "No one's recorded treatment changes, so the comparison is of the arms as they were given."
        return "The comparison is per protocol: each arm is sustained in every period."

    def problems(self, cohort: Cohort) -> list[str]:
        analysis, history = self.analysis, History.of_study(cohort, self.analysis.outcome)
        if analysis.rules and analysis.grace > 1:
            return ["`grace` does not apply to `rules`, which say when to start. Remove one of the two."]
        if len(analysis.rules) == 1 and analysis.question.scale != "none":
            return ["`rules` has one rule and nothing to compare it with. Add one, or ask for 'arm_means'."]
        if analysis.grace > len(history.periods):
            return [
                f"`grace` counts periods, and there are {len(history.periods)} up to the horizon. Lower it."
            ]
        if not self.starts_with_arms and "stratum" in cohort.frame:
            return ["`grace` and `rules` do not compare the arms that were randomised. Remove `strata`."]
        if not self.starts_with_arms and analysis.borrowing:
            return ["`grace` and `rules` do not compare the arms that were randomised. Use 'trial_only'."]
        if not self.starts_with_arms and count_treatments(history) > 2:
            return ["`grace` and `rules` need a treatment with two values. Recode it as treated or not."]
        return super().problems(cohort)

    def companions(self, cohort: Cohort) -> list[dict[str, Any]]:
        """The intention-to-treat effect at the horizon, if anyone changed treatment."""
        analysis, history = self.analysis, History.of_study(cohort, self.analysis.outcome)
        if analysis.estimator == "unadjusted" or (history.arm == history.arm[:, :1]).all():
            return []
        at = (float(history.periods[-1]),)
        changes = {"estimator": analysis.estimator, "adherence": "initial", "at": at}
        return [changes] if self.starts_with_arms else []


class Initial(Adherence):
    """The intention-to-treat effect."""

    name = "initial"
    words = "The comparison is by intention to treat: of the first period's arms, whatever followed."

    def regimes(self, cohort: Cohort) -> list[Regime]:
        return [Regime(name=label, arm=arm, sustained=False) for arm, label in enumerate(cohort.layout.arms)]

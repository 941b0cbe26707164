"""Every part of an analysis. Where an analysis names none for an axis, the first that fits is used."""

from typing import Any

from halengine.estimation import designs, estimands, populations
from halengine.estimation.borrowing.bias_model import Adaptive, AdaptiveSelecting
from halengine.estimation.borrowing.bounded import Bounded
from halengine.estimation.borrowing.protected import Protected
from halengine.estimation.curves.cate import ConditionalEffect
from halengine.estimation.curves.dose import DoseResponse
from halengine.estimation.intervals.bootstrap import Bootstrap
from halengine.estimation.intervals.wald import Sequential, Wald
from halengine.estimation.methods import doubly_robust, singly_robust, undersmoothed
from halengine.estimation.methods.effect_model import AdaptiveTmle
from halengine.estimation.outcomes.count import Count, RateRatio
from halengine.estimation.outcomes.hazard_ratio import HazardRatio
from halengine.estimation.outcomes.measured import Binary, Continuous
from halengine.estimation.outcomes.median import Median
from halengine.estimation.outcomes.time_to_event import TimeToEvent
from halengine.estimation.part import Part
from halengine.estimation.periods.adherence import Initial, Sustained
from halengine.estimation.single_arm import SingleArm
from halengine.estimation.target import Target, WithTarget

PARTS: list[type[Part]] = [
    designs.Dose,
    SingleArm,
    WithTarget,
    designs.Trial,
    designs.OneSource,
    Continuous,
    Binary,
    Count,
    TimeToEvent,
    estimands.Difference,
    estimands.DifferenceInTreated,
    estimands.RiskRatio,
    estimands.OddsRatio,
    estimands.ArmMeans,
    estimands.RestrictedMean,
    HazardRatio,
    Median,
    RateRatio,
    ConditionalEffect,
    DoseResponse,
    populations.Everyone,
    populations.Treated,
    populations.Overlap,
    Target,
    doubly_robust.CvTmle,
    doubly_robust.FullSampleTmle,
    doubly_robust.TrialOnly,
    doubly_robust.SplitTmle,
    doubly_robust.Aipw,
    singly_robust.Iptw,
    singly_robust.GComputation,
    undersmoothed.UndersmoothedPlugIn,
    undersmoothed.UndersmoothedIptw,
    AdaptiveTmle,
    singly_robust.Unadjusted,
    doubly_robust.Fusion,
    Protected,
    Bounded,
    Adaptive,
    AdaptiveSelecting,
    Sustained,
    Initial,
    Wald,
    Sequential,
    Bootstrap,
]


def choices(axis: str) -> dict[str, type[Part]]:
    return {own.name: own for own in PARTS if own.axis == axis}


def part(axis: str, name: str) -> Any:
    return next(own for own in PARTS if (own.axis, own.name) == (axis, name))

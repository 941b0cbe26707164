"""Every estimator. Where an analysis names none, the first that fits the question is used."""

from halengine.estimators.base import Estimator
from halengine.estimators.curves import CURVE_ESTIMATORS
from halengine.estimators.fusion import FUSION_ESTIMATORS
from halengine.estimators.point import POINT_ESTIMATORS
from halengine.estimators.survival import SURVIVAL_ESTIMATORS

ESTIMATORS: tuple[type[Estimator], ...] = (
    *POINT_ESTIMATORS,
    *SURVIVAL_ESTIMATORS,
    *CURVE_ESTIMATORS,
    *FUSION_ESTIMATORS,
)

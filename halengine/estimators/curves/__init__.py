"""Estimators of whole curves: doubly robust pseudo-outcomes, smoothed by an undersmoothed HAL."""

from halengine.estimators.curves.cate import Cate, SurvivalCate
from halengine.estimators.curves.dose import DoseResponse
from halengine.estimators.curves.prediction import predict_effects

CURVE_ESTIMATORS = (Cate, SurvivalCate, DoseResponse)

__all__ = ["CURVE_ESTIMATORS", "predict_effects"]

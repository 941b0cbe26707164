"""Estimators of risk, restricted mean survival time and survival curves, from censored times."""

from halengine.estimators.survival.estimators import KaplanMeier, SurvivalTmle
from halengine.estimators.survival.targeting import conditional_means

SURVIVAL_ESTIMATORS = (SurvivalTmle, KaplanMeier)

__all__ = ["SURVIVAL_ESTIMATORS", "KaplanMeier", "SurvivalTmle", "conditional_means"]

"""Estimators of the effect of a treatment given once, on an outcome measured once."""

from halengine.estimators.point.adaptive import AdaptiveTmle
from halengine.estimators.point.aipw import Aipw
from halengine.estimators.point.bootstrap import Bootstrap
from halengine.estimators.point.singly_robust import GComputation, Iptw
from halengine.estimators.point.tmle import SplitTmle, Tmle
from halengine.estimators.point.unadjusted import Unadjusted
from halengine.estimators.point.undersmoothed import UndersmoothedIptw, UndersmoothedPlugIn

POINT_ESTIMATORS = (
    Tmle,
    SplitTmle,
    Aipw,
    Iptw,
    GComputation,
    UndersmoothedPlugIn,
    UndersmoothedIptw,
    AdaptiveTmle,
    Unadjusted,
    Bootstrap,
)

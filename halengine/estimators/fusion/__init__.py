"""Estimators that add external data to a randomised trial, one module for each way of borrowing."""

from halengine.estimators.fusion.adaptive import Adaptive, AdaptiveSelecting
from halengine.estimators.fusion.bounded import Bounded, BoundedSurvival
from halengine.estimators.fusion.protected import Protected, ProtectedSurvival

FUSION_ESTIMATORS = (Protected, Bounded, Adaptive, AdaptiveSelecting, ProtectedSurvival, BoundedSurvival)

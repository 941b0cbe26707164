"""Estimators of the effect of a treatment given once, on an outcome measured once."""

POINT_ESTIMATORS = ()

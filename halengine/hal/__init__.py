"""The HAL solver: bases that are never built, and the lasso path over them."""

from halengine.hal.basis import Basis, Block
from halengine.hal.budget import UNLIMITED, Budget
from halengine.hal.design import check_size
from halengine.hal.factors import LINEAR
from halengine.hal.losses import LOSSES
from halengine.hal.path import Path
from halengine.hal.solution import Solution
from halengine.hal.terms import Terms
from halengine.hal.walk import Curve

__all__ = [
    "LINEAR",
    "LOSSES",
    "UNLIMITED",
    "Basis",
    "Block",
    "Budget",
    "Curve",
    "Path",
    "Solution",
    "Terms",
    "check_size",
]

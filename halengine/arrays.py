"""Names for the kinds of array and table that pass between modules."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]

Tables = dict[str, pd.DataFrame]

"""The kinds of array and table that pass between modules."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.integer]
Bools = NDArray[np.bool_]

Tables = dict[str, pd.DataFrame]


def is_table(given: Any) -> bool:
    """Whether this has named columns, as pandas, polars and Arrow tables do."""
    if isinstance(given, pd.DataFrame):
        return True
    return hasattr(given, "__arrow_c_stream__") and hasattr(given, "columns")


def as_pandas(table: Any) -> pd.DataFrame:
    """Any such table as a DataFrame, without Arrow's string views, for which pandas has few operations."""
    if not isinstance(table, pd.DataFrame):
        table = pa.table(table)
        return table.cast(pa.schema([(f.name, _without_views(f.type)) for f in table.schema])).to_pandas()
    table = table.copy(deep=False)
    for place, dtype in enumerate(table.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and _without_views(dtype.pyarrow_dtype) != dtype.pyarrow_dtype:
            column = pa.array(table.iloc[:, place]).cast(_without_views(dtype.pyarrow_dtype))
            table.isetitem(place, column.to_pandas().array)
    return table


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    return pa.large_string() if pa.types.is_string_view(kind) else kind

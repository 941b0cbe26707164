"""A table as Parquet bytes, and back with the same values, types and levels."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

LEVELS = b"halengine.levels"
PLAIN_TYPES = ("float64", "int64", "Int64", "bool", "boolean", "str")


def encode(frame: pd.DataFrame) -> pa.Buffer:
    table = pa.Table.from_pandas(frame, nthreads=1)
    # Parquet may drop unused levels or reorder them, and the order of levels decides a fit's columns.
    levels = [
        (position, dtype.categories.tolist(), str(dtype.categories.dtype), dtype.ordered)
        for position, dtype in enumerate(frame.dtypes)
        if isinstance(dtype, pd.CategoricalDtype)
    ]
    metadata = {**table.schema.metadata, LEVELS: json.dumps(levels, default=str)}
    # Arrow's copy of the schema is most of a small file, and only other types need it.
    plain = all(str(dtype) in PLAIN_TYPES for dtype in frame.dtypes)
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        table.schema.with_metadata(metadata),
        compression="zstd",
        use_dictionary=[field.name for field in table.schema if pa.types.is_dictionary(field.type)],
        write_statistics=False,
        store_schema=not plain,
    ) as writer:
        writer.write_table(table)
        if plain:
            writer.add_key_value_metadata(metadata)
    return sink.getvalue()


def decode(content: pa.Buffer) -> pd.DataFrame:
    table = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    frame = table.to_pandas(use_threads=False)
    for position, levels, dtype, ordered in json.loads(table.schema.metadata[LEVELS]):
        column = frame.iloc[:, position].astype("category")
        frame.isetitem(position, column.cat.set_categories(pd.Index(levels, dtype=dtype), ordered=ordered))
    return frame

"""Parquet files, and folders of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset

from halengine.ingest.limits import check_size
from halengine.ingest.raw import Raw, Wanted
from halengine.spec.sources import Files


def parts_of(folder: Path) -> list[Path]:
    """A folder's data files. Writers mark the others with a leading dot or underscore."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return [path for path in files if not any(part[0] in "._" for part in path.relative_to(folder).parts)]


def read_parquet(path: Path, origin: str, options: Files, wanted: Wanted) -> Raw:
    files = [str(part) for part in (parts_of(path) if path.is_dir() else [path])]
    # Partition values stay text here, so that codes keep their leading zeros.
    keys = {
        part.partition("=")[0]
        for file in files
        for part in Path(file).relative_to(path).parts[:-1]
        if "=" in part
    }
    partitions = pa.schema(dict.fromkeys(sorted(keys), pa.string()))
    layout = {
        "partitioning": pyarrow.dataset.partitioning(partitions, flavor="hive"),
        "partition_base_dir": str(path),
    }
    fragments = list(pyarrow.dataset.dataset(files, format="parquet").get_fragments())
    schemas = [fragment.physical_schema for fragment in fragments]
    for schema in schemas[1:]:
        # A part that lacks a column would otherwise read as missing values.
        wanted.pick(f"A part of {origin}", list(dict.fromkeys([*schema.names, *keys])))
    unified = pa.unify_schemas(schemas, promote_options="permissive") if len(schemas) > 1 else schemas[0]
    schema = pa.schema([*unified, *(key for key in partitions if key.name not in unified.names)])
    picked = {name: schema.names[place] for name, place in wanted.pick(origin, schema.names).items()}
    rows = sum(fragment.metadata.num_rows for fragment in fragments)
    check_size(origin, rows=rows, size=8 * rows * len(picked))
    # Parts of 4-byte floats among parts of 8 are widened through their decimals.
    singles = {field.name for part in schemas for field in part if field.type == pa.float32()}
    mixed = {field.name for field in schema if field.name in singles and field.type == pa.float64()}
    schema = pa.schema([field.with_type(pa.string()) if field.name in mixed else field for field in schema])
    table = pyarrow.dataset.dataset(files, schema, "parquet", **layout).to_table(
        columns=list(set(picked.values()))
    )
    columns = {
        name: table[header].cast(pa.float64()) if header in mixed else table[header]
        for name, header in picked.items()
    }
    return Raw(origin, columns, np.arange(1, rows + 1))

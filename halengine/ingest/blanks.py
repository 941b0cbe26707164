"""Blank text in SQL. SAS users write FLAG <> 'Y' and REASON = '', neither of which a null would meet."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from halengine.cohort.cells import FLAGS, fold, is_flag
from halengine.ingest.values import is_text
from halengine.query import sql

NULL_TESTS = {"OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL", "OPERATOR_COALESCE", "count", "ifnull"}


@dataclass(frozen=True)
class Blanks:
    """How a statement speaks of each column."""

    compared_with: dict[str, set[str]]
    tested_for_null: set[str]

    @classmethod
    def in_statement(cls, tree: Any) -> Self:
        compared, tested = defaultdict[str, set[str]](set), set[str]()
        for node in sql.nodes(tree):
            if not node.get("class"):
                continue
            if node["type"] in NULL_TESTS or node.get("function_name") in NULL_TESTS:
                tested.update(map(fold, sql.columns_named(node)))
            elif node["type"].startswith("COMPARE_") and len(names := sql.columns_named(node)) == 1:
                compared[fold(names[0])].update(map(fold, sql.texts(node)))
        return cls(dict(compared), tested)

    def filled(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        """With '' for null in a Y/blank flag, or in text compared with '', unless nulls are asked for."""
        if fold(name) in self.tested_for_null or not column.null_count:
            return column
        compared = self.compared_with.get(fold(name), set())
        if column.null_count == len(column):
            return pa.chunked_array([pa.repeat("", len(column))]) if compared & {"", *FLAGS} else column
        if is_text(column.type) and ("" in compared or holds_flag(column)):
            return column.fill_null("")
        return column


def holds_flag(text: pa.ChunkedArray) -> bool:
    return pc.max(pc.binary_length(text)).as_py() in (1, 3) and is_flag(text.drop_null().unique().to_pylist())

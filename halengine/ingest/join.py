"""An SQL query over files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from halengine.cohort.cells import fold
from halengine.errors import refuse
from halengine.ingest.databases import from_result
from halengine.ingest.files import Found
from halengine.ingest.raw import Raw, Wanted
from halengine.ingest.request import Request
from halengine.ingest.values import Typist, stack
from halengine.query import sql
from halengine.results.findings import Finding, note


def run_query(request: Request, files: Mapping[str, Sequence[Found]], findings: list[Finding]) -> Raw:
    query, origin = str(request.source.query), f"the query of source {request.name!r}"
    tree = sql.parse(query)
    nodes = list(sql.nodes(tree))
    _check_tables(nodes, list(files), origin)
    names = {fold(name): name for name in [*sql.columns_named(tree), *request.wanted().names]}
    everything = any(node.get("class") == "STAR" or node.get("ref_type") == "NATURAL" for node in nodes)
    wanted = Wanted(optional=list(names.values()), everything=everything)
    tables, value_labels = {}, dict[str, list[Mapping[float, str]]]()
    for alias, options in request.source.files().items():
        typists = [Typist(found.read(options, wanted), options) for found in files[alias]]
        tables[alias] = _table(request, typists, wanted, sql.constants(tree))
        for typist in typists:
            for name, labels in typist.raw.value_labels.items():
                value_labels.setdefault(fold(name), []).append(labels)
    with sql.connect(tables, ignore_case=True) as connection:
        result = from_result(origin, sql.run(connection, query), request.wanted())
    if [len(table) for table in tables.values()] != [len(result.rows)]:
        sizes = ", ".join(f"{len(table):,} in {alias}" for alias, table in tables.items())
        message = f"The query of source {request.name!r} gives {len(result.rows):,} rows, from {sizes}."
        findings.append(note("query_rows", message))
    # Labels still hold for a column that the query passes through, if its tables agree on them.
    computed = {fold(node["alias"]) for node in nodes if node.get("class") and node.get("alias")}
    kept = {
        name: found[0]
        for name in result.columns
        if (found := value_labels.get(fold(name)))
        and fold(name) not in computed
        and found.count(found[0]) == len(found)
    }
    return replace(result, value_labels=kept)


def _check_tables(nodes: list[dict[str, Any]], aliases: list[str], origin: str) -> None:
    own = [entry["key"] for node in nodes for entry in node.get("cte_map", {}).get("map", ())]
    named = [node["table_name"] for node in nodes if node.get("type") == "BASE_TABLE"]
    refuse(
        [
            f"There is no table {name!r} for {origin}. Use {', '.join(aliases)}, or add it to `tables`."
            for name in dict.fromkeys(named)
            if fold(name) not in map(fold, [*aliases, *own])
        ]
    )


def _table(request: Request, typists: list[Typist], wanted: Wanted, constants: list[str]) -> pa.Table:
    columns = {}
    by_word = [{fold(name): name for name in typist.raw.columns} for typist in typists]
    for word, name in by_word[0].items():
        if all(word in names for names in by_word):
            coding = request.stored_coding(name, typists[0].options)
            coding = replace(coding, named_values=constants, lenient=name not in wanted.optional)
            columns[name] = stack(
                [t.column(names[word], coding) for t, names in zip(typists, by_word, strict=True)]
            )
    return pa.table(columns or {"row": pa.nulls(sum(len(typist.raw.rows) for typist in typists))})

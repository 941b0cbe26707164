"""An SQL query over files."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from halengine.cohort.cells import fold
from halengine.errors import refuse
from halengine.ingest import labels
from halengine.ingest.blanks import Blanks
from halengine.ingest.databases import from_result
from halengine.ingest.files import Found
from halengine.ingest.raw import Raw, Wanted
from halengine.ingest.request import Request
from halengine.ingest.stacking import typed_column
from halengine.ingest.values import Typist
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
    read = {
        alias: [Typist(found.read(options, wanted), options) for found in files[alias]]
        for alias, options in request.source.files().items()
    }
    value_labels = dict[str, dict[str, labels.Labels]]()
    for raw in (typist.raw for typists in read.values() for typist in typists):
        for name, own in raw.value_labels.items():
            if own:
                value_labels.setdefault(fold(name), {})[raw.origin] = own
    disputed = {word: own for word, own in value_labels.items() if labels.disputed(list(own.values()))}
    tables = {alias: _table(request, typists, wanted, tree, disputed) for alias, typists in read.items()}
    with sql.connect(tables, ignore_case=True) as connection:
        result = from_result(origin, sql.run(connection, query), request.wanted())
    if [len(table) for table in tables.values()] != [len(result.rows)]:
        sizes = ", ".join(f"{len(table):,} in {alias}" for alias, table in tables.items())
        message = f"The query of source {request.name!r} gives {len(result.rows):,} rows, from {sizes}."
        findings.append(note("query_rows", message))
    # Labels still hold for a column that the query passes through.
    computed = {fold(node["alias"]) for node in nodes if node.get("class") and node.get("alias")}
    passed = {name: fold(name) for name in result.columns if fold(name) not in computed}
    described = {
        fold(name): text for typists in read.values() for name, text in typists[0].raw.variable_labels.items()
    }
    return replace(
        result,
        value_labels={
            name: labels.pooled(list(value_labels[word].values()))[0]
            for name, word in passed.items()
            if word in value_labels
        },
        variable_labels={name: described[word] for name, word in passed.items() if word in described},
    )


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


def _table(
    request: Request,
    typists: list[Typist],
    wanted: Wanted,
    tree: Any,
    disputed: Mapping[str, Mapping[str, labels.Labels]],
) -> pa.Table:
    """`disputed` has the columns whose codes the query's files label differently, with their labels."""
    columns, constants, blanks = {}, sql.constants(tree), Blanks.in_statement(tree)
    by_word = [{fold(name): name for name in typist.raw.columns} for typist in typists]
    mentioned = set(wanted.optional)
    for word, name in by_word[0].items():
        if not all(word in names for names in by_word):
            continue
        coding = request.stored_coding(name, typists[0].options)
        lenient = name not in mentioned and not request.is_covariate(name)
        coding = replace(coding, named_values=constants, lenient=lenient)
        # The query would mix codes of different meanings, so any labels that the study uses go in first.
        mixed = word in disputed and not lenient
        if mixed:
            own = request.coding(request.name_of(name))
            named = [*own.named, *constants] if own.named or not own.prefers_labels else []
            coding = replace(coding, named_values=named, prefers_labels=own.prefers_labels)
        typed = typed_column(typists, [names[word] for names in by_word], coding)
        if mixed and not typed.by_label:
            labels.check_agreed(name, disputed[word], set(typed.values.unique().to_pylist()))
        columns[name] = blanks.filled(name, typed.values)
    return pa.table(columns or {"row": pa.nulls(sum(len(typist.raw.rows) for typist in typists))})

"""SQL over every stored run. DuckDB is handed tables, and can reach no file."""

import numpy as np
import pandas as pd

from halengine.audit.past_runs import find_run
from halengine.query.sql import select
from halengine.query.views import views_for
from halengine.report import csv_text
from halengine.store.parquet import open_store
from halengine.store.runs import held_runs, readable_runs

MOST_ROWS_SHOWN = 200


def query(sql: str, address: str, run: str | None = None) -> pd.DataFrame:
    store = open_store(address, must_exist=True)
    runs = [find_run(run, store)[0]] if run else list(readable_runs(store))
    return select(sql, views_for(sql, store, runs, () if run else held_runs(store)))


def query_text(sql: str, address: str, run: str | None, *, csv: bool) -> str:
    table = query(sql, address, run)
    if csv:
        return csv_text(table)
    if table.empty:
        return "No rows.\n"
    text = table.head(MOST_ROWS_SHOWN).fillna(np.nan).to_string(index=False, na_rep="") + "\n"
    if len(table) > MOST_ROWS_SHOWN:
        text += f"The first {MOST_ROWS_SHOWN} of {len(table):,} rows. --csv prints them all.\n"
    return text

"""The commands that work on a store's past runs. Each imports what it needs, so `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()

DEFAULT_STORE = ".halengine"

Store = Annotated[
    str,
    typer.Option(
        metavar="PATH_OR_URL",
        envvar="HALENGINE_STORE",
        help="Where patient rows, fits and past runs are kept: a folder, or s3://bucket/prefix.",
    ),
]


@commands.command()
def query(
    sql: Annotated[str, typer.Argument(metavar="SQL", help='One SELECT. "SHOW TABLES" lists the views.')],
    store: Store = DEFAULT_STORE,
    run: Annotated[
        str | None, typer.Option(metavar="RUN", help="Read only this run: its folder or id.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Query every stored run in SQL.

    Views stack all runs. For each study's latest: "from estimates join runs using (run_id) where latest".
    """
    from halengine.query.command import query_text

    print(query_text(sql, store, run, csv=csv), end="")


@commands.command()
def verify(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder, its id, or a bundle.")],
    store: Store = DEFAULT_STORE,
    study: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The study file to compare, if it has moved.")
    ] = None,
    jobs: Annotated[int, typer.Option(metavar="N", min=1, help="Steps to run at once.")] = 1,
) -> None:
    """Recompute a past run without the cache, and compare."""
    from halengine.audit.verify import verify_run

    verdict = verify_run(run, store, study, jobs)
    print(verdict)
    raise typer.Exit(0 if verdict.passed else 1)


@commands.command()
def export(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or id.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Defaults to RUN_ID.zip.")] = None,
    store: Store = DEFAULT_STORE,
) -> None:
    """Pack a run into a bundle that verifies elsewhere."""
    from halengine.audit.export import export_run

    print(export_run(run, store, out))


@commands.command("gc")
def collect(
    store: Store = DEFAULT_STORE,
    keep: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Also free the rows and fits of all but each study's last N runs. "
            "Their results stay, but they can no longer be verified.",
        ),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be freed.")] = False,
) -> None:
    """Free what no kept run needs."""
    from halengine.store.collect import collect_garbage
    from halengine.store.parquet import open_store

    freed = collect_garbage(open_store(store, must_exist=True), keep=keep, dry_run=dry_run)
    print(f"{'Would free' if dry_run else 'Freed'} {freed.entries:,} entries, {freed.size / 1e6:,.1f} MB.")


@commands.command()
def erase(
    patient: Annotated[str, typer.Argument(metavar="ID", help="As it is in the study's `id` column.")],
    store: Store = DEFAULT_STORE,
    study: Annotated[
        str | None, typer.Option(metavar="NAME", help="Search only this study, if others use the id too.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say which runs hold the patient.")] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Pass over the leases of runs, and delete what is damaged.")
    ] = False,
) -> None:
    """Remove one patient's rows from a store, for good."""
    from halengine.audit.erase import erase_patient
    from halengine.store.parquet import open_store

    print(
        erase_patient(open_store(store, must_exist=True), patient, study=study, dry_run=dry_run, force=force)
    )

"""The command line. Each command imports what it needs, so `--help` is quick and only flows load Prefect."""

import gc
import io
import json
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from halengine.cli import stored
from halengine.cli.stored import DEFAULT_STORE, Store
from halengine.errors import InputError
from halengine.version import __version__

app = typer.Typer(
    help="Treatment effects from trial and real-world data, by the highly adaptive lasso and TMLE.",
    epilog="Exit status: 0 done, 2 bad input, 3 a refresh was held, 1 anything else.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(stored.commands)

HELD = 3

StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="A study file.", show_default=False)]
StudyFiles = Annotated[
    list[Path],
    typer.Argument(metavar="STUDY...", help="With several, each writes to DIR/NAME.", show_default=False),
]
Out = Annotated[str, typer.Option(metavar="DIR", help="The folder for the results.")]
Jobs = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="Steps to run at once. Defaults to the cores, up to 8.")
]
Dask = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run the steps on this Dask scheduler's workers.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"halengine {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the release.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    data: Annotated[Path | None, typer.Argument(metavar="[DATA]", help="A data file.")] = None,
    example: Annotated[
        str | None, typer.Option(metavar="NAME", help="Copy a shipped example instead.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Write this file instead of printing; for an example, its folder."),
    ] = None,
) -> None:
    """Draft a study file from a data file's columns."""
    from halengine.cli.draft import draft
    from halengine.cli.examples import copy_example, example_names

    if example and not data:
        print(f"Copied the example. Next: halengine run {copy_example(example, out or Path(example))}")
    elif example or not data:
        raise InputError(f"Give a data file, or --example with one of {', '.join(example_names())}.")
    elif out is None:
        print(draft(data, Path.cwd()), end="")
    elif out.exists():
        raise InputError(f"{out} exists already. Choose another --out, or delete it.")
    else:
        text = draft(data, out.absolute().parent)
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
        print(f"Wrote {out}. Edit it, then: halengine check {out}")


@app.command()
def check(
    study: StudyFile,
    blind: Annotated[
        bool, typer.Option("--blind", help="Read only what `simulate` reads: no outcomes.")
    ] = False,
) -> None:
    """Read and check a study and its data. Fit nothing."""
    from halengine.cli.check import check

    print(check(study, blind=blind))


@app.command()
def run(
    studies: StudyFiles,
    out: Out = "out",
    store: Store = DEFAULT_STORE,
    jobs: Jobs = None,
    dask: Dask = None,
    accept: Annotated[bool, typer.Option("--accept", help="Publish a refresh that would be held.")] = False,
    word: Annotated[bool, typer.Option("--word", help="Write the report as a Word file too.")] = False,
) -> None:
    """Estimate a study's effects and write its report."""
    from halengine.cli.launch import run_studies

    if not run_studies(studies, out, store, jobs, dask, accept=accept, word=word):
        raise typer.Exit(HELD)


@app.command()
def retract(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run's folder or id.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the record. Name no patient.")] = "",
    out: Annotated[str, typer.Option(metavar="DIR", help="The study's folder, if RUN is an id.")] = "out",
    store: Store = DEFAULT_STORE,
) -> None:
    """Withdraw a published look, and restore the one before."""
    from halengine.audit.past_runs import find_run
    from halengine.pipeline.intake import writable_store
    from halengine.refresh.retraction import retract
    from halengine.results.outputs import check_folder

    opened = writable_store(store)
    record, folder = find_run(run, opened)
    print(retract(record, reason, opened, check_folder(folder or out)))


@app.command()
def simulate(
    study: StudyFile,
    out: Out = "out/simulation",
    store: Store = DEFAULT_STORE,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Find bias, coverage and power without reading outcomes."""
    from halengine.cli.launch import run_simulation

    run_simulation(study, out, store, jobs, dask)


@app.command()
def serve(
    study: StudyFile,
    cron: Annotated[str, typer.Option(metavar="SCHEDULE", help='Such as "0 6 * * 1", for Mondays at 06:00.')],
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/London.")] = "UTC",
    out: Out = "out",
    store: Store = DEFAULT_STORE,
    jobs: Jobs = None,
    dask: Dask = None,
) -> None:
    """Refresh a study on a schedule, until stopped."""
    from halengine.cli.launch import serve_study

    serve_study(study, cron, timezone, out, store, jobs, dask)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a study file, for editors."""
    from halengine.spec.schema import schema

    print(json.dumps(schema(), indent=2))


class Stopped(BaseException):
    """Ctrl-C or SIGTERM. Typer would swallow a KeyboardInterrupt, and then wait for the fits under way."""


def main() -> None:
    gc.set_threshold(100_000)  # imports make a million objects that all survive
    _write_any_text()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app()
    except InputError as error:
        _fail(str(error), 2)
    except Stopped:
        print("Stopped. Finished steps are kept, and the same command resumes from them.", file=sys.stderr)
        sys.stdout.flush()
        os._exit(1)
    except Exception as error:
        from halengine.pipeline.failures import safe_error

        _fail(str(safe_error(error, "running the command")), 1)
    finally:
        gc.freeze()  # spares the interpreter half a second of sweeping them as it exits


def _write_any_text() -> None:
    """Windows gives redirected output a code page that lacks most characters, such as those of "≥ 10 μg"."""
    os.environ["PYTHONIOENCODING"] = "utf-8:backslashreplace"  # for scheduled runs' processes
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")


def _stop(number: int, frame: object) -> NoReturn:
    raise Stopped


def _fail(message: str, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)

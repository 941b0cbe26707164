"""Withdrawing a published look. Its record stays, but no later run builds on it."""

from contextlib import suppress
from pathlib import Path

from halengine.cohort.cohort import Cohort
from halengine.errors import InputError
from halengine.refresh.changes import compare_rows
from halengine.refresh.gates import Reason
from halengine.refresh.look import Look, cohort_of
from halengine.refresh.publish import publish, turn_to_publish
from halengine.refresh.status import write_status
from halengine.report.writing import WORD_FILE
from halengine.results.manifest import Manifest, instant, now
from halengine.results.outputs import MANIFEST_FILE, read_manifest
from halengine.spec.study import MIN_CELL, Study
from halengine.store.parquet import ParquetStore
from halengine.store.runs import history_of, last_published, record_retraction, retracted_ids, runs_of

SET_BY_PUBLISHING = ("run_id", "refresh", "disclosure", "outputs")


def retract(record: Manifest, why: str, store: ParquetStore, out: Path) -> str:
    """Retract every run of this run's look, and put the last standing look in `out`. Says what was done."""
    study, history, started = record["study"]["name"], history_of(record), instant()
    shown = _shown_in(out, history)
    with turn_to_publish(store, history, out):
        retracted = retracted_ids(store, study)
        for run in list(runs_of(store, study, history)):
            if _look_id(run) == _look_id(record) and run["run_id"] not in retracted:
                notice = {"run_id": run["run_id"], "study": study, "history": history}
                record_retraction(store, notice | {"reason": why, "finished": now()})
        done = "Look {look} of sequence {sequence} is retracted.".format(**record["refresh"])
        standing = last_published(store, study, history)
        if standing:
            _restore(standing, store, out)
            outcome = "The folder now has look {look} of sequence {sequence}.".format(**standing["refresh"])
        else:
            for name in [*shown["outputs"], MANIFEST_FILE]:
                (out / Path(name).name).unlink(missing_ok=True)
            outcome = "No look stands, so the folder's results are removed."
        write_status(out, "held", started, record["run_id"], [Reason("retracted", f"{done} {why}".strip())])
    return f"{done} {outcome}"


def retracted_data(study: Study, history: str, cohort: Cohort, store: ParquetStore) -> list[Reason]:
    """A scheduled refresh would publish a retracted look again, unless its rows have been corrected."""
    retracted = retracted_ids(store, study.name)
    runs = (run for run in runs_of(store, study.name, history) if not run.get("restores"))
    last = next(runs, None) if retracted else None
    if not last or last["run_id"] not in retracted or last["plan_hash"] != study.fingerprint():
        return []
    if (before := cohort_of(last, store, cohort)) is None:
        return []
    rows = compare_rows(before, cohort)
    lost_rows_return = rows.total("added") and any(row["removed"] for row in last["refresh"]["changes"])
    if rows.total("removed") or rows.total("revised") or lost_rows_return:
        return []
    return [Reason("retracted", "The data still have every row of the look that was retracted, unchanged.")]


def _look_id(run: Manifest) -> tuple[object, ...]:
    """A look's number is used again once it is retracted, so the time when it was first taken counts too."""
    refresh = run["refresh"]
    return refresh["sequence"], refresh["look"], refresh["first_seen"]["finished"]


def _shown_in(out: Path, history: str) -> Manifest:
    with suppress(InputError):
        if history_of(shown := read_manifest(out)) == history:
            return shown
    raise InputError(f"{out} does not hold this study's results. Name the folder that does with --out.")


def _restore(standing: Manifest, store: ParquetStore, out: Path) -> None:
    """Publish a past run's results again, under a new id, since its history may have changed."""
    refresh = standing["refresh"]
    look = Look(
        refresh["planned_sizes"],
        refresh.get("planned_std_errors", {}),
        refresh["sequence"],
        refresh["look"],
        unchanged=True,
        previous=standing,
    )
    manifest = {key: value for key, value in standing.items() if key not in SET_BY_PUBLISHING}
    manifest |= {"study": {"min_cell": MIN_CELL} | standing["study"], "restores": standing["run_id"]}
    publish(manifest, look, store, out, word=WORD_FILE in standing["outputs"])

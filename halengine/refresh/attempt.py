"""One attempt at a refresh: held before any fit, or published unless newer data have overtaken it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from halengine.errors import InputError
from halengine.pipeline.failures import RunError
from halengine.pipeline.intake import Intake
from halengine.pipeline.plan import Plan
from halengine.refresh.gates import Endings, Reason
from halengine.refresh.look import Look, next_look
from halengine.refresh.publish import publish, turn_to_publish
from halengine.refresh.retraction import retracted_data
from halengine.refresh.status import is_later, write_status
from halengine.report import summary
from halengine.results.disclosure import disclosed
from halengine.results.manifest import Manifest, StepRecord, make_manifest, now
from halengine.results.outputs import read_manifest
from halengine.store.collect import free_superseded_fits
from halengine.store.runs import find_history, history_of, last_published, new_run_id, record_hold

OVERTAKEN = Reason("superseded", "A run that read the data later has been published already.")


@dataclass(frozen=True, eq=False)
class Run:
    """How a run ended. It prints as its summary."""

    run_id: str
    state: Literal["published", "held", "superseded"]
    summary: str
    reasons: tuple[str, ...] = ()
    """Why it was held, or would have been had it not been accepted."""
    estimates: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The table in `estimates.csv`. Empty unless the run was published."""

    def __str__(self) -> str:
        return self.summary


class HeldError(RunError):
    """A refresh was held, and the last good output stays."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self.run = run


class Attempt:
    def __init__(
        self, intake: Intake, out: Path, started: str, *, accept: bool = False, word: bool = False
    ) -> None:
        self._intake, self._out, self._started, self._accept = intake, out, started, accept
        self._store, self._study, self._word = intake.store, intake.study, word
        self.history = find_history(
            self._store, self._study.name, str(intake.path), self._study.fingerprint()
        )

    def screen(self) -> Look | Run:
        """The look to take or, if there is to be none, how the attempt ended."""
        intake, previous = self._intake, self._latest()
        if previous and is_later(previous.get("data_read"), intake.read_at):
            if self._folder_is_newer():
                return self._hold([OVERTAKEN], "superseded")
            if (
                previous["plan_hash"] == self._study.fingerprint()
                and previous["cohort_hash"] != intake.cohort.key
            ):
                return self._hold([OVERTAKEN], "held")
        look = next_look(intake.plan, intake.cohort, previous, self._store, self._endings(previous))
        doubts = [*look.doubts, *retracted_data(self._study, self.history, intake.cohort, self._store)]
        return self._hold(doubts, "held") if doubts and not self._accept else replace(look, doubts=doubts)

    def publish(self, plan: Plan, steps: Sequence[StepRecord], look: Look) -> Run | None:
        """None if another run was published since `screen`, so that this one must be screened again."""
        manifest = make_manifest(plan, self._intake.cohort, steps) | self._intake.provenance()
        manifest |= {"started": self._started, "history": self.history, "labels": self._intake.file_labels()}
        with turn_to_publish(self._store, self.history, self._out):
            if (self._latest() or {}).get("run_id") != (look.previous or {}).get("run_id"):
                return None
            record, tables = publish(manifest, look, self._store, self._out, word=self._word)
            write_status(self._out, "published", self._started, record["run_id"], look.doubts)
        with suppress(OSError):
            free_superseded_fits(self._store, look.previous, record)
        estimates = disclosed("estimates", tables, record).infer_objects()
        accepted = tuple(reason.message for reason in look.doubts)
        return Run(record["run_id"], "published", summary(tables, record), accepted, estimates)

    def _latest(self) -> Manifest | None:
        return last_published(self._store, self._study.name, self.history)

    def _folder_is_newer(self) -> bool:
        with suppress(InputError):
            shown = read_manifest(self._out)
            return history_of(shown) == self.history and is_later(
                shown.get("data_read"), self._intake.read_at
            )
        return False

    def _endings(self, previous: Manifest | None) -> dict[str, Endings]:
        before = {
            found["source"]: found.get("unterminated", ()) for found in (previous or {}).get("inputs", ())
        }
        return {
            name: Endings(before.get(name, ()), self._intake.input(name).unterminated)
            for name in self._study.sources
        }

    def _hold(self, reasons: list[Reason], state: Literal["held", "superseded"]) -> Run:
        run_id, messages = new_run_id(), tuple(reason.message for reason in reasons)
        notice = {
            "run_id": run_id,
            "study": self._study.name,
            "history": self.history,
            "started": self._started,
            "finished": now(),
            "plan_hash": self._study.fingerprint(),
            "reasons": [asdict(reason) for reason in reasons],
        }
        record_hold(self._store, notice)
        if state == "held":
            write_status(self._out, state, self._started, run_id, reasons)
        if reasons == [OVERTAKEN]:
            return Run(run_id, state, f"This run is not published. {OVERTAKEN.message}", messages)
        lines = [
            "The refresh is held, and the last good output stays.",
            *(f"- {message}" for message in messages),
            "Correct the source and run again. If the data are right, run again with --accept.",
        ]
        return Run(run_id, state, "\n".join(lines), messages)

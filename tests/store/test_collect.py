import os
import threading
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from halengine.store import leases
from halengine.store.base import DamagedError
from halengine.store.collect import collect_garbage
from halengine.store.parquet import SHARED_ROWS, open_store
from halengine.store.runs import new_run_id, record_file, record_retraction, record_run

A, B, C, D = (letter * 64 for letter in "abcd")


@pytest.fixture(params=["disk", "s3"])
def store(request, tmp_path):
    opened = open_store(tmp_path if request.param == "disk" else request.getfixturevalue("s3_address"))
    for key in (A, B, C, D):
        opened.write(key, "nuisance", {"fits": pd.DataFrame({"x": [1.0]})})
    return opened


def record(store, study, fit, report, **more):
    steps = [{"stage": "nuisance", "key": fit}, {"stage": "report", "key": report}]
    manifest = {"run_id": new_run_id(), "study": {"name": study}, "steps": steps, **more}
    record_run(store, manifest)
    return manifest


def held(store):
    return {key for key in (A, B, C, D) if store.has(key)}


def test_only_what_nothing_needs_is_freed(store):
    record(store, "one", A, B)
    store.files.write(f"entries/{A}/.draft-left-by-a-kill", b"12345")
    store.files.write("entries/notes.txt", b"not ours")
    with store.keeping([C]):
        foreseen = collect_garbage(store, dry_run=True)
        assert held(store) == {A, B, C, D}
        assert collect_garbage(store) == foreseen
    assert held(store) == {A, B, C}
    assert len(store.files.under(f"entries/{A}")) == 2
    assert store.files.exists("entries/notes.txt")
    assert collect_garbage(store).entries == 1


def test_keep_counts_by_study_and_spares_results(store):
    record(store, "rare", D, C)
    record(store, "frequent", A, B)
    record(store, "frequent", C, C)
    collect_garbage(store, keep=1)
    assert held(store) == {B, C, D}


def test_keep_tells_unnamed_studies_apart_and_does_not_count_a_retracted_run(store):
    record(store, "study", A, D, study_file="/one/study.toml")
    record(store, "study", B, D, study_file="/two/study.toml")
    record_retraction(store, record(store, "study", C, D, study_file="/two/study.toml") | {"study": "study"})
    assert collect_garbage(store, keep=1).entries == 0


def test_a_damaged_record_stops_collection(store):
    store.files.write(record_file(record(store, "one", A, B)), b"{}")
    with pytest.raises(DamagedError, match="nothing was freed"):
        collect_garbage(store)
    assert held(store) == {A, B, C, D}


def test_a_run_waits_for_a_sweep_that_could_not_see_its_lease(store):
    started = threading.Event()

    def run():
        with store.keeping([A]):
            started.set()

    with leases.sweep(store.files):
        thread = threading.Thread(target=run)
        thread.start()
        assert not started.wait(0.3)
    assert started.wait(30)
    thread.join()


def test_what_a_killed_process_announced_expires(tmp_path):
    store = open_store(tmp_path)
    store.write(A, "nuisance", {})
    for name in ("leases/killed.json", "sweeps/killed.json"):
        store.files.write_document(name, {"keys": [A]})
        os.utime(tmp_path / name, (0, time.time() - leases.LEASE_SECONDS - 1))
    with store.keeping([B]):
        assert collect_garbage(store).entries == 1
    assert not store.files.under("leases") + store.files.under("sweeps")


@pytest.mark.parametrize("fast_by", [150, 8 * 24 * 3600])
def test_a_wrong_clock_hides_neither_a_sweep_nor_a_lease(store, monkeypatch, fast_by):
    class Waited(Exception):
        pass

    def sleep(seconds):
        raise Waited

    monkeypatch.setattr(leases, "time", SimpleNamespace(time=lambda: time.time() + fast_by, sleep=sleep))
    with leases.sweep(store.files), pytest.raises(Waited), store.keeping([A]):
        pass
    with store.keeping([A]):
        collect_garbage(store)
    assert held(store) == {A}


def test_shared_rows_go_with_the_last_entry_that_uses_them(tmp_path):
    store, rows = open_store(tmp_path), pd.DataFrame({"x": np.random.default_rng(0).normal(size=3000)})
    store.write(A, "ingest", {"row_source": rows[:2000]})
    store.write(B, "ingest", {"row_source": rows})
    store.write(C, "report", {})
    own = {file for file in store.contents(B)["row_source"] if file.startswith(SHARED_ROWS)}
    own -= set(store.contents(A)["row_source"])
    record(store, "one", A, C)
    with leases.lease(store.files, [being_written := min(own)]):
        collect_garbage(store)
    assert held(store) == {A, C}
    assert {file for file in own if store.files.exists(file)} == {being_written}

"""Verifying, exporting, querying and collecting past runs."""

import shutil
import stat
import zipfile
from functools import partial
from io import StringIO

import pandas as pd
import pytest

from halengine.nuisance.base import Nuisance
from tests.flows.commands import Command, eventually, halengine
from tests.flows.studies import patients

pytestmark = pytest.mark.xdist_group("prefect")


def test_a_past_run_verifies_after_its_data_and_plan_have_changed(project):
    halengine(*project.run)
    first = project.manifest["run_id"]
    project.write(patients(350), seed=3)
    halengine(*project.run)
    verdict = halengine("verify", first, "--store", project.store).out
    assert "identical" in verdict
    assert "- data: data.csv changed" in verdict
    assert "has changed since the run, in seed" in verdict


def test_a_bundle_verifies_with_nothing_else(project, tmp_path):
    halengine(*project.run)
    by_folder, by_id, outputs = tmp_path / "folder.zip", tmp_path / "id.zip", project.outputs
    halengine("export", project.out, "--out", by_folder, "--store", project.store)
    halengine("export", project.manifest["run_id"], "--out", by_id, "--store", project.store)
    shutil.rmtree(project.folder)
    assert stat.S_IMODE(by_id.stat().st_mode) == 0o600
    for bundle in (by_folder, by_id):
        assert {name: zipfile.ZipFile(bundle).read(name) for name in outputs} == outputs
    assert "identical" in halengine("verify", by_id).out

    content = by_id.read_bytes()
    by_id.write_bytes(content.replace(b"PAR1", b"PAR2", 1))
    assert "damaged" in halengine("verify", by_id, status=1).err
    by_id.write_bytes(content[: len(content) // 2])
    assert "not a whole bundle" in halengine("verify", by_id, status=2).err


def pause_before_the_fits(flag):
    compute = Nuisance.compute
    Nuisance.compute = lambda *arguments: (
        flag.touch(),
        eventually(lambda: not flag.exists()),
        compute(*arguments),
    )[2]


def test_collection_spares_a_live_run_and_frees_old_ones_only_when_asked(project):
    halengine(*project.run)
    first = project.manifest["run_id"]
    project.write(patients(350))
    flag, gc = project.folder / "paused", ("gc", "--store", project.store)
    live = Command(*project.run, "--jobs", 1, prepare=partial(pause_before_the_fits, flag))
    for _ in ("outcome", "propensity"):
        eventually(flag.exists)
        assert "Freed 0 entries" in halengine(*gc).out
        flag.unlink()
    assert live.wait().status == 0

    assert "Freed 0 entries" not in halengine(*gc, "--keep", 1).out
    halengine("verify", project.out, "--store", project.store)
    assert "- freed: " in halengine("verify", first, "--store", project.store, status=1).out
    sizes = halengine(
        "query", "select distinct n from estimates order by n", "--store", project.store, "--csv"
    )
    assert pd.read_csv(StringIO(sizes.out))["n"].tolist() == [300, 350]

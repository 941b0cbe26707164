"""A bundle holds the analysed rows alone, under other ids, and the software that verifies them."""

import os
import re
import shlex
import subprocess
import sys
import zipfile
from io import BytesIO

import numpy as np
import pandas as pd
import pytest

from halengine.audit.export import export_run
from halengine.audit.verify import verify_run
from halengine.query.command import query
from halengine.store.parquet import open_store
from tests.flows.commands import halengine
from tests.flows.studies import Project, patients
from tests.store.test_format import BUNDLE

pytestmark = pytest.mark.xdist_group("prefect")

DATA = patients(700).sample(frac=1, random_state=0).reset_index(drop=True)
DATA["consent"], DATA["chance"] = (DATA.index % 5 > 0).astype(int), (DATA.index % 50 != 1) * 1.5
DATA["household"] = [f"H{number // 2:04d}" for number in DATA.index]
DATA.loc[0, "site"] = "withdrawn-site"
ANALYSED = (DATA["consent"] == 1) & (DATA["chance"] > 0)


@pytest.fixture(scope="module")
def bundle(server, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("bundled"))
    source = {"registry": {"path": "data.parquet", "where": "consent = 1"}}
    project.write(DATA, sources=source, weights="chance", cluster="household")
    DATA.astype({"site": "category", "patient": "category"}).to_parquet(project.folder / "data.parquet")
    halengine(*project.run)
    return export_run(str(project.out), str(project.store), project.folder / "run.zip").path


def contents(path):
    """All the text in a bundle's tables and other files, and all the numbers in its tables."""
    text, numbers = [], set()
    with zipfile.ZipFile(path) as archive:
        for name in (name for name in archive.namelist() if not name.startswith("engine/")):
            text.append(archive.read(name).decode(errors="replace"))
            if name.endswith(".parquet"):
                table = pd.read_parquet(BytesIO(archive.read(name)))
                text.append(table.to_csv())
                numbers.update(np.ravel(table.select_dtypes("floating")).tolist())
    return "".join(text), numbers


def repacked(bundle, path, change):
    with zipfile.ZipFile(bundle) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            if (content := change(name, old.read(name))) is not None:
                new.writestr(name, content)
    return str(path)


def test_it_has_no_id_and_nothing_of_those_left_out(bundle):
    text, numbers = contents(bundle)
    assert not re.search(r"P\d{5}|H\d{4}\b|withdrawn-site", text)
    assert set(DATA["y"][ANALYSED]) <= numbers
    assert not (set(DATA["y"][~ANALYSED]) - set(DATA["y"][ANALYSED]) - set(DATA["age"])) & numbers


def test_it_verifies_with_the_counts_of_the_rest(bundle, tmp_path):
    assert "is identical" in str(verify_run(str(bundle), ""))
    zipfile.ZipFile(bundle).extractall(tmp_path)
    store = str(tmp_path / "store")
    counts = query("select step, sum(rows) as rows from attrition group by 1 order by 1", store)
    assert counts.to_numpy().tolist() == [["analysed", 546], ["eligibility", 140], ["weights", 14]]
    joined = query("from cohorts join influence using (run_id, source, source_row)", store)
    assert set(joined["source_row"]) == set(range(546))
    assert set(joined["id"]) == set(range(1, 547))


def test_its_store_is_no_cache_for_the_whole_data(bundle, tmp_path):
    zipfile.ZipFile(bundle).extractall(tmp_path)
    keys = query("select key from steps where stage in ('ingest', 'fuse')", str(tmp_path / "store"))["key"]
    assert [open_store(tmp_path / "store").has(key) for key in keys] == [False, False]


@pytest.mark.parametrize("member", ["report.html", "engine/requirements.txt", "__main__.py"])
@pytest.mark.parametrize("replacement", [None, b"edited"])
def test_a_file_removed_or_edited_fails(bundle, tmp_path, member, replacement):
    path = repacked(bundle, tmp_path / "x.zip", lambda name, old: replacement if name == member else old)
    verdict = verify_run(path, "")
    assert [item.text.split()[0] for item in verdict.differences if item.fails] == [member]


def test_two_sources_that_share_patients_and_lack_columns_verify(project):
    target = patients(400, start=150).sample(frac=1, random_state=0)[["patient", "age", "site"]]
    target.to_csv(project.folder / "target.csv", index=False)
    sources = {"registry": {"path": "data.csv"}, "nation": {"path": "target.csv"}}
    study = patients(600).iloc[::2].assign(household=np.arange(300) // 2)
    halengine(*project.write(study, sources=sources, target="nation", cluster="household").run)
    bundle = export_run(str(project.out), str(project.store), project.folder / "run.zip").path
    assert "is identical" in str(verify_run(str(bundle), ""))


def test_a_run_of_the_first_release_is_exported_in_the_same_way(tmp_path):
    zipfile.ZipFile(BUNDLE).extractall(tmp_path / "old")
    store = str(tmp_path / "old" / "store")
    assert re.search(r"P\d{5}", contents(BUNDLE)[0])
    exported = export_run(query("from runs", store)["run_id"][0], store, tmp_path / "new.zip")
    assert "kept no copy of itself" in str(exported)
    assert not re.search(r"P\d{5}", contents(exported.path)[0])
    assert verify_run(str(exported.path), "").passed
    assert zipfile.ZipFile(exported.path).read("store/halengine-store.json") == b'{"format": 1}'


def test_the_command_that_verify_gives_rebuilds_the_software_and_verifies(bundle, tmp_path):
    """pip has no index here. It finds each pinned version on the path, and would fail on any other."""
    command = shlex.split(str(verify_run(str(bundle), "")).splitlines()[-1])
    libraries = [path for path in sys.path if path.endswith("site-packages")]
    offline = {"PIP_NO_INDEX": "1", "PIP_NO_COMPILE": "0", "PYTHONPATH": os.pathsep.join(libraries)}
    ended = subprocess.run(command, cwd=tmp_path, env=os.environ | offline, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert "is identical" in ended.stdout
    assert "- software" not in ended.stdout
    assert str(tmp_path / "run-environment") in ended.stdout.splitlines()[-1]
    assert list(tmp_path.glob("run-environment/**/site-packages/halengine/flows/analysis.py"))
    assert f"numpy=={np.__version__}\n" in (tmp_path / "run-environment/engine/requirements.txt").read_text()

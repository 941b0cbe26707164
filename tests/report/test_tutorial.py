"""The tutorial's study file runs, and gives what the page says it does."""

import re
import shutil

import pytest

from halengine.ingest import fuse, load_study, read_source
from halengine.pipeline.plan import make_plan
from halengine.pipeline.run import run_jobs
from halengine.store.base import MemoryStore
from tests.conftest import ROOT


def test_the_page_quotes_what_its_study_gives(tmp_path):
    page = (ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")
    (tmp_path / "study.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    shutil.copy(ROOT / "data" / "nhefs" / "nhefs.csv", tmp_path)
    study, store = load_study(tmp_path / "study.toml"), MemoryStore()
    cohort = fuse(study, {"cohort": read_source(study, "cohort", tmp_path)})
    jobs = make_plan(study, cohort).jobs
    run_jobs(jobs, cohort, store)
    estimate = store.read(jobs[-1].key)["estimates"].iloc[0]
    quoted = re.search(r"overall .* ([\d.]+) \(([\d.]+) to ([\d.]+)\)", page).groups()
    assert f"{len(cohort):,} remain" in page
    assert estimate[["estimate", "lower", "upper"]].to_list() == pytest.approx(
        list(map(float, quoted)), abs=0.15
    )

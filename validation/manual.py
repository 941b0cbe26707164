"""Runs the study file with which each page of the manual opens, and writes what it prints under it."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from halengine.ingest import load_study, read_cohort
from halengine.pipeline.plan import make_plan
from halengine.pipeline.run import run_plan
from validation.harness import DOCS

EXAMPLE = re.compile(r"```toml\n(?P<study>[^`]*)```\n\n<!-- output -->\n```text\n(?P<output>[^`]*)```")


def pages() -> list[Path]:
    return [page for page in sorted(DOCS.glob("*.md")) if EXAMPLE.search(page.read_text(encoding="utf-8"))]


def printed(study_file: str) -> str:
    """The answer and the table of estimates, without the cautions that follow them."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "study.toml")).write_text(study_file, encoding="utf-8")
        study = load_study(path)
    cohort = read_cohort(study, DOCS.parent / "data")
    results = run_plan(make_plan(study, cohort), cohort, None, 1)
    return "\n\n".join(str(results).split("\n\n")[:2]) + "\n"


def main() -> None:
    for page in pages():
        text = page.read_text(encoding="utf-8")
        for example in reversed(list(EXAMPLE.finditer(text))):
            start, end = example.span("output")
            text = text[:start] + printed(example["study"]) + text[end:]
        page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main()

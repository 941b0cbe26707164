"""MkDocs hooks. The manual links to files outside docs/, so the site takes those in, and the README too."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
LINK = re.compile(r"(?<=\]\()[^)#:\s]+(?=[)#])")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = ROOT / "README.md"
    waiting = [readme, *(Path(str(page.abs_src_path)) for page in files.documentation_pages())]
    while waiting:
        path = waiting.pop()
        if _in_site(path) not in files.src_uris:
            files.append(File.generated(config, _in_site(path), abs_src_path=str(path)))
        links = LINK.findall(path.read_text(encoding="utf-8")) if path.suffix == ".md" else ()
        linked = filter(None, (_target(path, link) for link in links))
        waiting += [other for other in linked if _in_site(other) not in files.src_uris]
    return files


def on_page_markdown(markdown: str, page: Page, config: MkDocsConfig, files: Files) -> str:
    def moved(link: re.Match[str]) -> str:
        target = _target(Path(str(page.file.abs_src_path)), link[0])
        return (
            posixpath.relpath(_in_site(target), posixpath.dirname(page.file.src_uri)) if target else link[0]
        )

    return LINK.sub(moved, markdown)


def _target(page: Path, link: str) -> Path | None:
    """A link that leads nowhere is left for MkDocs to refuse."""
    path = (page.parent / link).resolve()
    return path if path.is_file() and path.is_relative_to(ROOT) else None


def _in_site(path: Path) -> str:
    name = path.resolve().relative_to(ROOT).as_posix()
    return "index.md" if name == "README.md" else name.removeprefix("docs/")

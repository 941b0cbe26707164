"""The engine's own source, and which of it a module can reach."""

import hashlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PACKAGE = "halengine"
BESIDE_IN_A_CHECKOUT = ("flows", "tasks")
SUFFIXES = (".py", ".html", ".css")
# A parser would take half a second at every start. This finds imports at any depth, and errs towards more.
IMPORT = re.compile(r"^[ \t]*(?:from +([\w.]+) +)?import +(\([^)]*\)|.*)", re.MULTILINE)


@cache
def engine_source() -> dict[str, str]:
    """Each file's text, by its path in the installed package. Line endings do not count."""
    root = Path(__file__).parents[1]
    folders = {f"{PACKAGE}/": root} | {
        f"{PACKAGE}/{name}/": root.parent / name
        for name in BESIDE_IN_A_CHECKOUT
        if not (root / name).is_dir()
    }
    paths = {
        prefix + path.relative_to(folder).as_posix(): path
        for prefix, folder in folders.items()
        for suffix in SUFFIXES
        for path in folder.rglob(f"*{suffix}")
    }
    return {
        name: paths[name].read_text(encoding="utf-8")
        for name in sorted(paths)
        if not name.startswith(f"{PACKAGE}/examples/")
    }


@cache
def reachable(module: str) -> frozenset[str]:
    """The engine's files that a module imports, however indirectly, and its own."""
    found: set[str] = set()
    waiting = [_file_of(module)]
    while waiting:
        if (file := waiting.pop()) and file not in found:
            found.add(file)
            waiting += _imported_by(file)
    return frozenset(found)


def source_digest(*modules: str) -> str:
    """A hash of all the engine's code that these modules reach, and of their own if they lie outside it."""
    return _digest_of(frozenset(modules))


@cache
def _digest_of(modules: frozenset[str]) -> str:
    files = {file for module in modules for file in reachable(module)}
    texts = []
    for module in sorted(module for module in modules if not _file_of(module)):
        path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
        if path.suffix == ".py" and path.is_file():
            texts.append(path.read_text(encoding="utf-8", errors="replace"))
            files.update(file for name in _imports(texts[-1], module) for file in reachable(name))
    texts += [file + engine_source()[file] for file in sorted(files)]
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


def _file_of(module: str) -> str | None:
    stem = module.replace(".", "/")
    return next((name for name in (f"{stem}.py", f"{stem}/__init__.py") if name in engine_source()), None)


@cache
def _imported_by(file: str) -> list[str | None]:
    module = file.removesuffix(".py").replace("/", ".")
    return [_file_of(name) for name in _imports(engine_source()[file], module)]


def _imports(text: str, module: str) -> Iterator[str]:
    """Whatever an import might name as a module."""
    for origin, names in IMPORT.findall(text):
        if dots := len(origin) - len(origin.lstrip(".")):
            origin = f"{module.rsplit('.', dots)[0]}.{origin[dots:]}".rstrip(".")
        yield origin
        yield from (f"{origin}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))

"""The software behind a run, kept in the store: the engine's source, and the version of all that it needs."""

import bz2
import hashlib
import json
import platform
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from halengine.pipeline.code import PACKAGE, engine_source
from halengine.store.base import DamagedError
from halengine.store.files import Files
from halengine.version import __version__


@dataclass(frozen=True)
class Engine:
    version: str
    python: str
    packages: dict[str, str]
    source: dict[str, str]
    """Each file's text, by its path in the installed package."""


@cache
def running_engine() -> Engine:
    return Engine(__version__, platform.python_version(), _installed_dependencies(), engine_source())


def keep_engine(files: Files) -> str:
    """Store the running engine and give its name. Each folder is one file, so that an edit costs little."""
    engine = running_engine()
    folders: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for path, text in engine.source.items():
        folders[path.split("/")[1] if path.count("/") > 1 else ""][path] = text
    texts = {_name(text): text for text in (json.dumps(folder).encode() for folder in folders.values())}
    index = {key: getattr(engine, key) for key in ("version", "python", "packages")} | {"source": list(texts)}
    name = _name(json.dumps(index).encode())
    present = {file.name for file in files.under("engines")}
    for part, content in texts.items():
        if _part_file(part) not in present:
            files.write(_part_file(part), bz2.compress(content))
    if f"engines/{name}.json" not in present:
        files.write_document(f"engines/{name}.json", index)
    return name


def read_engine(files: Files, name: str) -> Engine:
    source: dict[str, str] = {}
    file = f"engines/{name}.json"
    try:
        index = files.read_document(file)
        for part in index["source"]:
            text = bz2.decompress(files.read(file := _part_file(part)).to_pybytes())
            if _name(text) != part:
                raise ValueError
            source |= json.loads(text)
    except (OSError, ValueError, DamagedError):
        raise DamagedError(
            f"{file} is missing or damaged. Restore it, or delete it and run any study with that software."
        ) from None
    return Engine(index["version"], index["python"], index["packages"], source)


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _part_file(part: str) -> str:
    return f"engines/{part}.json.bz2"


def _installed_dependencies() -> dict[str, str]:
    """All that halengine requires on this machine, however indirectly. Its extras change no number."""
    versions, seen, waiting = {}, set(), [(PACKAGE, "")]
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        name, extra = wanted
        try:
            installed = distribution(name)
        except PackageNotFoundError:
            continue
        versions[name] = installed.version
        for need in (
            Requirement(line) for line in installed.requires or () if extra or "extra ==" not in line
        ):
            if not need.marker or need.marker.evaluate({"extra": extra}):
                waiting += [(canonicalize_name(need.name), its) for its in ("", *need.extras)]
    return {name: versions[name] for name in sorted(versions) if name != PACKAGE}

"""Finding a source's files, hashing them, and choosing their reader."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from glob import glob
from pathlib import Path
from typing import Self, get_args

from halengine.errors import InputError, did_you_mean
from halengine.ingest.excel import read_excel
from halengine.ingest.limits import SourceUnavailable, check_size
from halengine.ingest.parquet import parts_of, read_parquet
from halengine.ingest.raw import Raw, Wanted
from halengine.ingest.statistical import read_statistical
from halengine.ingest.text import read_text
from halengine.spec.sources import Files, Format

SUFFIXES: dict[Format, str] = {
    "csv": ".csv .tsv .tab .txt .psv .dat .gz",
    "parquet": ".parquet .pq .parq",
    "excel": ".xlsx .xlsm .xlsb .xls .ods",
    "sas7bdat": ".sas7bdat",
    "xpt": ".xpt .xport",
    "stata": ".dta",
    "spss": ".sav .zsav",
    "duckdb": ".duckdb .ddb .db",
}
READERS: dict[Format, Callable[[Path, str, Files, Wanted], Raw]] = {
    "csv": read_text,
    "parquet": read_parquet,
    "excel": read_excel,
    **dict.fromkeys(("sas7bdat", "xpt", "stata", "spss"), read_statistical),
}


@dataclass(frozen=True)
class Found:
    """A file, or a folder that is one table."""

    path: Path
    name: str
    """The path as the study file would write it, less any folders above the study's."""
    format: Format

    def read(self, options: Files, wanted: Wanted) -> Raw:
        if self.format == "duckdb":
            raise InputError(f"{self.name} is a database: make it the source's only `path`.")
        with self.reading():
            return READERS[self.format](
                self.path, self.name, options.model_copy(update={"format": self.format}), wanted
            )

    @contextmanager
    def reading(self) -> Iterator[None]:
        with reading(self.name, f"a whole {self.format} file"):
            if self.path.is_file() and not self.path.stat().st_size:
                raise InputError(f"{self.name} is empty.")
            yield

    def parts(self) -> dict[str, Path]:
        """Every file that decides what is read, by name."""
        if self.path.is_dir():
            return {
                f"{self.name}/{part.relative_to(self.path).as_posix()}": part for part in parts_of(self.path)
            }
        log = self.path.with_name(f"{self.path.name}.wal")
        return {self.name: self.path} | ({f"{self.name}.wal": log} if log.exists() else {})


@dataclass(frozen=True)
class Hashed:
    name: str
    path: Path
    size: int
    modified: int
    sha256: str

    @classmethod
    def of(cls, name: str, path: Path, *, is_database: bool) -> Self:
        with reading(name, "a file"), path.open("rb") as file:
            status = os.fstat(file.fileno())
            check_size(name, size=0 if is_database else status.st_size)
            return cls(
                name,
                path,
                status.st_size,
                status.st_mtime_ns,
                hashlib.file_digest(file, "sha256").hexdigest(),
            )

    def check_unchanged(self) -> None:
        status = self.path.stat() if self.path.exists() else None
        if status is None or (status.st_size, status.st_mtime_ns) != (self.size, self.modified):
            raise SourceUnavailable(
                f"{self.name} changed while it was being read. Try again once it is written."
            )


@contextmanager
def reading(name: str, expected: str) -> Iterator[None]:
    """Put a reader's failures in our own words, since a library's may quote a cell."""
    try:
        yield
    except (InputError, SourceUnavailable, MemoryError):
        raise
    except FileNotFoundError:
        raise InputError(f"{name} does not exist. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{name} is a folder, not {expected}. Name the file in it.") from None
    except PermissionError:
        raise InputError(
            f"{name} is locked: close any program that has it open, or get leave to read it."
        ) from None
    except Exception as error:
        raise InputError(
            f"{name} cannot be read as {expected} ({type(error).__name__}). It may be cut short or damaged, "
            "or need its `format` or `encoding` stated."
        ) from None


def find_files(options: Files, folder: Path) -> list[Found]:
    """The files of one table, in the order listed and, within a glob, by name."""
    paths = [path for pattern in options.path for path in _expand(pattern, folder)]
    found = {
        path.resolve(): Found(path, _name(path, folder), options.format or _format(path)) for path in paths
    }
    # A glob with ** gives a folder and then the files in it, which must not count twice.
    return [file for path, file in found.items() if found.keys().isdisjoint(path.parents)]


def _expand(pattern: str, folder: Path) -> list[Path]:
    if "://" in pattern:
        raise InputError(
            "`path` names local files. For PostgreSQL, put the address in a variable named by `url_env`."
        )
    pattern = os.path.expanduser(pattern)  # noqa: PTH111
    path = folder / pattern
    with reading(pattern, "a file"):
        names = [pattern] if path.exists() else sorted(glob(pattern, root_dir=folder, recursive=True))  # noqa: PTH207
        matches = [folder / name for name in names if _is_table(folder / name)]
        if matches:
            return matches
        neighbours = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
    if path.exists():
        raise InputError(f"{pattern} is an empty folder, or not a regular file. Check the path.")
    hint = did_you_mean(path.name, neighbours) or " Paths are relative to the study file."
    raise InputError(f"No file matches {pattern}.{hint}")


def _is_table(path: Path) -> bool:
    # Office keeps a lock file beside an open workbook.
    return bool(parts_of(path)) if path.is_dir() else path.is_file() and not path.name.startswith("~$")


def _name(path: Path, folder: Path) -> str:
    inside = path.is_relative_to(folder) and ".." not in path.relative_to(folder).parts
    return path.relative_to(folder).as_posix() if inside else path.name


def _format(path: Path) -> Format:
    if path.is_dir():
        if any(part.suffix.lower() in SUFFIXES["csv"].split() for part in parts_of(path)):
            raise InputError(f"{path.name} is a folder of text files. Stack them with a glob, such as *.csv.")
        return "parquet"
    for kind, suffixes in SUFFIXES.items():
        if path.suffix.lower() in suffixes.split():
            return kind
    raise InputError(
        f"The format of {path.name} is not known. Set `format` to one of {', '.join(get_args(Format))}."
    )

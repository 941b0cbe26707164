"""The example studies that ship with the package."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from halengine.errors import InputError, did_you_mean


def example_names() -> list[str]:
    return sorted(study.parent.name for study in _home().glob("*/study.toml"))


def copy_example(name: str, folder: Path) -> Path:
    """Copy an example's files into `folder`, overwriting nothing, and give the path of its study file."""
    if name not in (names := example_names()):
        hint = did_you_mean(name, names) or f" Choose from {', '.join(names)}."
        raise InputError(f"There is no example {name!r}.{hint}")
    parts = sorted(path for path in (_home() / name).iterdir() if path.is_file())
    if taken := [str(folder / part.name) for part in parts if (folder / part.name).exists()]:
        raise InputError(f"The example would overwrite {', '.join(taken)}. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for part in parts:
            shutil.copyfile(part, folder / part.name)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Choose another folder.") from None
    return folder / "study.toml"


def _home() -> Path:
    """The checkout's data folder, which a wheel installs as `halengine.examples`."""
    checkout, installed = Path(__file__).parents[2], find_spec("halengine.examples")
    if installed is None or (checkout / "pyproject.toml").exists():
        return checkout / "data"
    return Path(next(iter(installed.submodule_search_locations or ())))

"""Where compiled kernels are kept when neither the installation nor the home folder can be written."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba import config


def private_folder() -> Path | None:
    """A temporary folder that only this user can write to, since numba runs what it finds there."""
    # Windows has no user ids, and its temporary folder is the user's already.
    user = os.getuid() if hasattr(os, "getuid") else None
    try:
        folder = Path(tempfile.gettempdir()) / f"halengine-kernels-{user or 0}"
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
    except OSError:
        return None
    private = user is None or (found.st_uid == user and not found.st_mode & (stat.S_IWGRP | stat.S_IWOTH))
    return folder if private and stat.S_ISDIR(found.st_mode) else None


@contextmanager
def caching_in(folder: Path | None) -> Iterator[None]:
    """Functions that are declared within are cached in this folder."""
    settings: Any = config
    before, settings.CACHE_DIR = settings.CACHE_DIR, str(folder or "")
    try:
        yield
    finally:
        settings.CACHE_DIR = before

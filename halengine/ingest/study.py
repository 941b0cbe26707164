"""Reading a study file."""

import os
import re
import tomllib
from pathlib import Path

from halengine.errors import InputError
from halengine.ingest.files import reading
from halengine.ingest.text import as_utf8
from halengine.spec.sources import StudyFile

MAX_STUDY_BYTES = 2**20
UNDECIDED = "CHOOSE"
"""What a draft has where only its author can know."""


def load_study(path: str | os.PathLike[str]) -> StudyFile:
    """The study in a TOML file. Its sources' paths stay as written, relative to the file's folder."""
    path = Path(path)
    with reading(str(path), "a study file"), path.open("rb") as file:
        data = file.read(MAX_STUDY_BYTES + 1)
    if len(data) > MAX_STUDY_BYTES:
        raise InputError(
            f"{path} is too large to be a study file. To draft one from data, use `halengine init`."
        )
    try:
        settings = tomllib.loads(as_utf8(data, str(path)).decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Use ordinary spaces and line ends, straight quotes, and "
            "single quotes round a path with backslashes. To draft one from data, use `halengine init`."
        ) from None
    placeholder = re.compile(rf"'{UNDECIDED}( the \w+)?'")
    if undecided := [
        key
        for key in ("id", "treatment", "outcome", "sources")
        if placeholder.search(repr(settings.get(key)))
    ]:
        raise InputError(f"{path} is still a draft. Replace {UNDECIDED} in `{'` and `'.join(undecided)}`.")
    return StudyFile.parse(settings)

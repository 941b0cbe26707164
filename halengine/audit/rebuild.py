"""Rebuild the software that this bundle carries, and verify the bundle with it: python BUNDLE.zip [FOLDER]

This file is a bundle's `__main__.py`, so it may use only the standard library.
"""

import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path


def main(bundle: Path, folder: Path) -> int:
    with zipfile.ZipFile(bundle) as archive:
        wanted = archive.read("engine/python-version.txt").decode().strip().rpartition(".")[0]
        if wanted != "{}.{}".format(*sys.version_info):
            print(f"This bundle needs Python {wanted}. Install it, and run this with it.", file=sys.stderr)
            return 2
        if (
            folder.exists()
            and any(folder.iterdir())
            and not (folder / "engine" / "requirements.txt").exists()
        ):
            print(f"{folder} holds something else. Name a new folder after the bundle.", file=sys.stderr)
            return 2
        carried = [archive.extract(name, folder) for name in archive.namelist() if name.startswith("engine/")]
    print(f"Building the environment in {folder}", file=sys.stderr, flush=True)
    venv.create(folder, with_pip=True, symlinks=os.name != "nt")
    programs = folder / ("Scripts" if os.name == "nt" else "bin")
    install = [str(programs / "python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    pinned = ["--requirement", str(folder / "engine" / "requirements.txt")]
    engine = ["--no-index", "--ignore-installed", *(path for path in carried if path.endswith(".whl"))]
    if subprocess.call(install + pinned) or subprocess.call(install + engine):
        print("pip could not install the versions in engine/requirements.txt: see above.", file=sys.stderr)
        return 1
    return subprocess.call([str(programs / "halengine"), "verify", str(bundle)])


if __name__ == "__main__":
    path = Path(sys.argv[0]).resolve()
    sys.exit(main(path, Path(sys.argv[1] if sys.argv[1:] else f"{path.stem}-environment").resolve()))

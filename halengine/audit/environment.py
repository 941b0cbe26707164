"""The files with which a bundle rebuilds its software, and the command that does it."""

import base64
import hashlib
import io
import os
import shlex
import subprocess
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from halengine.store.engines import Engine

PYTHON_FILE = "engine/python-version.txt"


def environment_files(engine: Engine) -> dict[str, bytes]:
    pins = "".join(f"{name}=={version}\n" for name, version in engine.packages.items())
    return {
        "__main__.py": Path(__file__).with_name("rebuild.py").read_bytes(),
        PYTHON_FILE: f"{engine.python}\n".encode(),
        "engine/requirements.txt": pins.encode(),
        f"engine/halengine-{engine.version}-py3-none-any.whl": _wheel(engine),
    }


def rebuild_command(bundle: Path, python: str) -> str:
    minor = python.strip().rpartition(".")[0]
    if minor == "{}.{}".format(*sys.version_info):
        program = [sys.executable]
    else:
        program = ["py", f"-{minor}"] if os.name == "nt" else [f"python{minor}"]
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*program, str(bundle.resolve())])


def _wheel(engine: Engine) -> bytes:
    """The source as a wheel, which installs with no build tool."""
    info = f"halengine-{engine.version}.dist-info"
    texts = engine.source | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: halengine\nVersion: {engine.version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\nhalengine = halengine.cli.app:main\n",
    }
    files = {name: text.encode() for name, text in texts.items()}
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with ZipFile(buffer := io.BytesIO(), "w") as wheel:
        for name, content in files.items():
            wheel.writestr(ZipInfo(name), content, ZIP_DEFLATED)
    return buffer.getvalue()


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()

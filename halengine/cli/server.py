"""A private Prefect server, run as a child process. It lives until its standard input closes.

That happens however its parent ends, so it is never left behind.
"""

import gc
import os
import shutil
import socket
import sys
import threading
from importlib.metadata import version
from itertools import count
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout


def main(prefect_home: Path) -> None:
    # On Windows, loading a compiled library waits for any read of standard input to end. So read a copy.
    threading.Thread(target=_exit_with_parent, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    home, _lock = _claim_home(prefect_home)
    stamp = home / "migrated"
    migrated = stamp.exists() and stamp.read_text() == version("prefect")
    if not migrated:
        # The database only logs past flow runs, and one whose migration was cut short never starts.
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir(mode=0o700)
    os.chdir(home)
    os.environ["PREFECT_HOME"] = str(home)
    os.environ["PREFECT_SERVER_DATABASE_CONNECTION_URL"] = f"sqlite+aiosqlite:///{home / 'prefect.db'}"
    os.environ["PREFECT_SERVER_DATABASE_MIGRATE_ON_START"] = str(not migrated)

    gc.disable()  # a third of the start-up would go in collecting objects that all survive
    import uvicorn
    from prefect.server.api.server import create_app

    class Server(uvicorn.Server):
        async def startup(self, sockets: list[socket.socket] | None = None) -> None:
            await super().startup(sockets)
            if self.started:
                gc.freeze()
                gc.enable()
                stamp.write_text(version("prefect"))
                print(self.servers[0].sockets[0].getsockname()[1], flush=True)

    Server(uvicorn.Config(create_app(final=True), host="127.0.0.1", port=0, log_level="error")).run()


def _claim_home(prefect_home: Path) -> tuple[Path, BaseFileLock]:
    """The first folder that no other private server is using."""
    prefect_home.mkdir(mode=0o700, parents=True, exist_ok=True)
    for number in count(1):
        lock = FileLock(prefect_home / f"halengine-{number}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        break
    return prefect_home / f"halengine-{number}", lock


def _exit_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

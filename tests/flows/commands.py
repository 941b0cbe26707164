"""The real command line in real processes, forked from one that has done the slow imports already."""

import multiprocessing
import os
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

FORKS = multiprocessing.get_context("forkserver")
PATIENCE = 600  # seconds, enough for the kernels to compile on a busy machine
CLI = (sys.executable, "-P", "-c", "from halengine.cli.app import main; main()")


@dataclass
class Ended:
    status: int
    out: str
    err: str


class Command:
    """`prepare`, if given, is called in the new process first."""

    def __init__(self, *arguments, env=None, prepare=None):
        self._folder = tempfile.TemporaryDirectory()
        launch = ([str(argument) for argument in arguments], self._folder.name, env or {}, prepare)
        self.process = FORKS.Process(target=_main, args=launch)
        self.process.start()

    def wait(self):
        self.process.join(PATIENCE)
        self.process.kill()
        with self._folder as folder:
            texts = [
                file.read_text() if file.exists() else "" for file in (Path(folder, "1"), Path(folder, "2"))
            ]
        return Ended(self.process.exitcode, *texts)


def halengine(*arguments, status=0, **options):
    ended = Command(*arguments, **options).wait()
    assert ended.status == status, ended.out + ended.err
    assert "Traceback" not in ended.err, ended.err
    return ended


def _main(arguments, folder, env, prepare):
    from halengine.cli.app import main

    os.chdir(folder)
    os.environ.update(env)
    for descriptor in (1, 2):
        os.dup2(os.open(str(descriptor), os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["halengine", *arguments]
    if prepare:
        prepare()
    main()


@contextmanager
def running(*arguments, **options):
    """A program started afresh. It and its children are killed afterwards, if the test has not ended them."""
    process = psutil.Popen([str(argument) for argument in arguments], **options)
    try:
        yield process
    finally:
        with suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def eventually(condition, pause=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(pause)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

"""Signs of life on standard error: a live line in a terminal, and otherwise a new line now and then."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

FIRST_LINE_SECONDS = 15
LONGEST_SILENCE_SECONDS = 300


@contextmanager
def progress(doing: str, steps: int | None = None) -> Iterator[Callable[[str], None]]:
    """Yields a function to call with the label of each step that ends."""
    console, ended = Console(stderr=True), threading.Event()
    columns = (SpinnerColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    display = Progress(*columns, console=console, transient=True, redirect_stdout=False)
    line, done = display.add_task(f"{doing}: 0 of {steps} steps" if steps else doing, total=None), 0

    def advance(label: str) -> None:
        nonlocal done
        done += 1
        display.update(line, description=f"{doing}: {done} of {steps} steps, the latest {label!r}")

    def log() -> None:
        pause = FIRST_LINE_SECONDS
        while not ended.wait(pause):
            console.out(f"{display.tasks[0].description} ({display.tasks[0].elapsed:.0f} s)")
            pause = min(2 * pause, LONGEST_SILENCE_SECONDS)

    if console.is_terminal:
        with display:
            yield advance
        return
    threading.Thread(target=log, daemon=True).start()
    try:
        yield advance
    finally:
        ended.set()

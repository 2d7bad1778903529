"""Progress on stderr: a spinner in a terminal, and an occasional line in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from divshift.errors import printable

SECONDS_BETWEEN_LOG_LINES = 30
SLOW_SECONDS = 3

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@dataclass
class Step:
    """Work under way. Set `detail` to say how far it has come."""

    title: str
    detail: str = ""


def say(message: str) -> None:
    console.print(printable(message))


@contextmanager
def silenced() -> Iterator[None]:
    console.quiet = True
    try:
        yield
    finally:
        console.quiet = False


@contextmanager
def step(title: str, measure: Callable[[], str] | None = None, minor: bool = False) -> Iterator[Step]:
    """Show that work is going on. `measure` is polled where the work runs in another process.

    A minor step leaves no line behind unless it was slow.
    """
    current, began, finished = Step(title), time.monotonic(), threading.Event()

    def line(detail: str) -> str:
        return f"{': '.join(filter(None, [title, detail]))} ({time.monotonic() - began:.1f} s)"

    def refresh() -> None:
        while not finished.wait(1 if console.is_terminal else SECONDS_BETWEEN_LOG_LINES):
            text = line(measure() if measure else current.detail)
            if console.is_terminal:
                status.update(Text(text))
            else:
                say(f"... {text}")

    with console.status(Text(title)) as status:
        refresher = threading.Thread(target=refresh, daemon=True)
        refresher.start()
        try:
            yield current
        finally:
            finished.set()
            refresher.join()
    if not minor or time.monotonic() - began > SLOW_SECONDS:
        say(line(current.detail))

"""Progress on stderr: a spinner in a terminal, and an occasional line in a log."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Protocol

from rich.console import Console
from rich.text import Text

from divshift.errors import printable

SECONDS_BETWEEN_LOG_LINES = 30
SLOW_SECONDS = 3

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@dataclass
class Step:
    """A step is work that is under way. Set `detail` to say how far it has come."""

    title: str
    detail: str = ""


class Listener(Protocol):
    def said(self, line: str) -> None: ...

    def stepped(self, title: str, detail: str, seconds: float) -> None: ...


_listeners = ContextVar[tuple[Listener, ...]]("listeners", default=())


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    token = _listeners.set((*_listeners.get(), listener))
    try:
        yield
    finally:
        _listeners.reset(token)


def say(message: str) -> None:
    console.print(printable(message))
    for listener in _listeners.get():
        listener.said(printable(message))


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
    current = Step(title)
    began = time.monotonic()
    finished = threading.Event()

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
        refresher = threading.Thread(target=copy_context().run, args=(refresh,), daemon=True)
        refresher.start()
        try:
            yield current
        finally:
            finished.set()
            refresher.join()
            if not minor or time.monotonic() - began > SLOW_SECONDS:
                for listener in _listeners.get():
                    listener.stepped(title, current.detail, time.monotonic() - began)
    if not minor or time.monotonic() - began > SLOW_SECONDS:
        say(line(current.detail))

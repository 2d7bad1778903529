"""What the tasks of one fetch tell each other, by way of the store.

A cluster may give a job more executors, or fewer, at any time. So a task takes its share of the rate from how many
tasks are running now, and not from how many there are in all.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from upath import UPath

from divshift.io import files

SECONDS_BETWEEN_LOOKS = 1


@dataclass
class Share:
    """One task's view of the board. Until it has had its first look, it counts on every task running at once."""

    among: int = 1


@dataclass(frozen=True)
class Noticeboard:
    folder: UPath
    tasks: int

    @contextmanager
    def kept_up(self, running: Callable[[], int]) -> Iterator[None]:
        """On the driver, post the number of running tasks whenever it changes."""
        posted = 0

        def post() -> None:
            nonlocal posted
            if self.tasks and (now := running() or self.tasks) != posted:
                files.write_json(self.folder / "running.json", now)
                posted = now

        with _repeating(post, after_seconds=0):
            yield

    @contextmanager
    def watched(self) -> Iterator[Share]:
        """In a task, follow that number. The first look waits until the driver has had time to count this task."""
        share = Share(self.tasks)

        def look() -> None:
            share.among = files.read_json_if_there(self.folder / "running.json") or share.among

        with _repeating(look, after_seconds=SECONDS_BETWEEN_LOOKS):
            yield share

    def call_off(self) -> None:
        """Keep the tasks that have yet to start from asking a source that has sent one away."""
        files.write_json(self.folder / "called_off.json", True)

    @property
    def is_called_off(self) -> bool:
        return bool(files.read_json_if_there(self.folder / "called_off.json"))


@contextmanager
def _repeating(work: Callable[[], None], after_seconds: float) -> Iterator[None]:
    ended = threading.Event()

    def repeat() -> None:
        ended.wait(after_seconds)
        while not ended.wait(SECONDS_BETWEEN_LOOKS):
            with suppress(Exception):  # The last number stands, and the next try may get through.
                work()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()

"""Where the tasks of a fetch run: on Spark's executors, or for a shared store in this process."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Protocol, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Workers(Protocol):
    def task_count(self, amount: int, per_task: int) -> int: ...

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Run a task for each item."""

    def running(self) -> int:
        """Count the tasks that are running now."""


class ThisProcess(Workers):
    def task_count(self, amount: int, per_task: int) -> int:
        return ceil(amount / per_task)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return [work(item) for item in items]

    def running(self) -> int:
        return 1

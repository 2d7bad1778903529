"""What a source of observations has to say. `registry.py` lists the sources."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from upath import UPath

from divshift.udfs.sources.scan import ScanPlan

# Runs a function on the executors, once for each item, and adds up the counts that it returns.
RunTasks = Callable[[Callable[[Any], Counter[str]], Sequence[Any]], Counter[str]]


class Source(Protocol):
    # Whether rows that share an id, and yet differ, are versions of one record. Otherwise none of them can be trusted.
    keeps_one_of_rivals: bool = False

    def check(self, thorough: bool = False) -> list[str]:
        """Refuse what would stop the scan, as far as headers show. Returns remarks for the user."""

    def files(self) -> list[UPath]:
        """All that the scan reads."""

    def citation(self) -> str | None:
        """How its publisher asks that it be cited."""
        return None

    def scan(self, plan: ScanPlan, run: RunTasks) -> Counter[str]:
        """Write the rows that may be kept, with `write_all`. Counts are keyed `table.reason` and `table.rows`."""

    def scan_photos(self, plan: ScanPlan, run: RunTasks, so_far: Counter[str]) -> Counter[str]:
        """Write any photos that `scan` has left, while the build goes on with the observations."""
        return Counter()


class FinishedSource(Source, Protocol):
    """A dataset that is imported, and not cleaned again. Its scan gives `photos`, with all that is known of each."""

    def partitions(self) -> list[str]:
        """Each has a `split_column` in the rows. With no such column, the one partition is split by the config."""


def split_column(number: int) -> str:
    """The column that has each photo's split in the nth partition."""
    return f"_split_{number}"

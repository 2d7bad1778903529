"""DivShift measures how the biases of volunteers' biodiversity photos shift a model's accuracy."""

from __future__ import annotations

from typing import TYPE_CHECKING

from divshift.errors import InputError, NotNow

if TYPE_CHECKING:
    from divshift.benchmark import Benchmark
    from divshift.io.files import Place

__all__ = ["InputError", "NotNow", "open"]
__version__ = "0.3.0"


def open(store: Place, release: str | None = None) -> Benchmark:
    """Open a store's current release, or the one named."""
    from divshift.benchmark import Benchmark
    from divshift.store import Store

    return Benchmark(Store(store).release(release))

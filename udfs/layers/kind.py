"""Defines what each kind of layer has to provide. `registry.py` lists the kinds."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, TypeVar

import polars as pl
import pyarrow as pa
from upath import UPath

from divshift.config import LayerConfig
from divshift.errors import InputError
from divshift.udfs.layers.cover import Cover, Floats

Value = TypeVar("Value")


@dataclass
class Points:
    """A task's points, with their `year` and the codes that the polygon join gave them."""

    rows: pl.DataFrame
    _shared: dict[Hashable, Any] = field(default_factory=dict)

    @cached_property
    def coordinates(self) -> tuple[Floats, Floats]:
        """Return the longitudes and the latitudes."""
        return self.rows["longitude"].to_numpy(), self.rows["latitude"].to_numpy()

    def shared(self, key: Hashable, work: Callable[[Floats, Floats], Value]) -> Value:
        """Do once the work on the coordinates that several layers need, such as finding their cells on one grid."""
        if key not in self._shared:
            self._shared[key] = work(*self.coordinates)
        return self._shared[key]


class Layer(Protocol):
    """A layer is one column of `observations`. It is checked on the driver, and pickled to the executors."""

    kind: str
    name: str
    path: UPath
    key: str  # Its section of the config, for messages.
    type: pa.DataType
    grain_m: float = 0  # How far a point may be off before its value means little, if that is known.

    @classmethod
    def suits(cls, config: LayerConfig) -> bool:
        """Say whether an entry that names no `kind` is of this one."""
        return False

    def __init__(self, name: str, path: UPath, config: LayerConfig, key: str) -> None: ...

    def values(self, points: Points) -> pa.Array: ...

    def files(self) -> list[UPath]:
        return [self.path]

    def contents(self, of_files: list[str]) -> object:
        """Return what decides the layer's values, given the contents of its files."""
        return of_files

    def overlaps(self, cover: Cover) -> bool:
        """Return False only if the layer has no value anywhere in the cover."""
        return True


def check_overlap(overlaps: bool, layer: Layer) -> None:
    if not overlaps:
        raise InputError(
            f"{layer.path}: the layer covers none of the kept regions. Check {layer.key}.path and {layer.key}.crs."
        )

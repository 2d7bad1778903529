"""Picks the photos of wanted observations out of raw text, so that the other 98% are never parsed."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from divshift.lines import Offsets, Rows

UUID_BYTES = 36
SLOTS_PER_KEY = 16
LOWER_CASE = np.uint64(0x2020202020202020)
MIX = np.uint64(0x9E3779B97F4A7C15)


class KeyFilter:
    """Never misses a wanted UUID. The few others that it lets by are dropped by the join that follows."""

    def __init__(self, wanted: Iterable[pl.Series]) -> None:
        self.hashes = np.unique(np.concatenate([np.zeros(1, np.uint64), *map(_hash_series, wanted)]))
        bits = (len(self.hashes) * SLOTS_PER_KEY).bit_length()
        self.shift = np.uint64(64 - bits)
        self.slots = np.zeros(1 << bits, bool)
        self.slots[self.hashes >> self.shift] = True

    def select(self, rows: Rows, among: Offsets, column: int) -> Offsets:
        starts, ends = rows.field(among, column)
        # A key that is padded, quoted or no UUID goes on to the parser.
        passes = ends - starts != UUID_BYTES
        usual = np.flatnonzero(~passes)
        hashes = _hash_at(rows.block.data, starts[usual])
        likely = np.flatnonzero(self.slots[hashes >> self.shift])
        nearest = self.hashes[np.searchsorted(self.hashes, hashes[likely], side="right") - 1]
        passes[usual[likely[nearest == hashes[likely]]]] = True
        return among[passes]


def _hash_series(uuids: pl.Series) -> NDArray[np.uint64]:
    text = uuids.filter(uuids.str.len_bytes() == UUID_BYTES).str.join().item().encode()
    return _hash_at(text, np.arange(0, len(text), UUID_BYTES))


def _hash_at(text: bytes, starts: Offsets) -> NDArray[np.uint64]:
    """Mixes a UUID's first and last eight characters, whatever their case."""
    words: NDArray[np.uint64] = np.ndarray((max(len(text) - 7, 0),), np.uint64, text, strides=(1,))
    return ((words[starts] | LOWER_CASE) * MIX + (words[starts + (UUID_BYTES - 8)] | LOWER_CASE)) * MIX

"""Picks the photos of wanted observations out of raw text, so that the other 98% are never parsed."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from divshift.tables.lines import Offsets, Rows

UUID_BYTES = 36
KEYS_PER_WORD = 3
PATTERNS = np.bitwise_or.reduce(np.uint64(1) << np.random.default_rng(0).integers(0, 64, (6, 1 << 16), np.uint64))
LOWER_CASE = np.uint64(0x2020202020202020)
MIX = np.uint64(0x9E3779B97F4A7C15)


class KeyFilter:
    """Never misses a wanted UUID. The few others that it lets by are dropped by the join that follows."""

    def __init__(self, wanted: Iterable[pl.Series]) -> None:
        hashes = np.concatenate([np.zeros(1, np.uint64), *map(_hash_series, wanted)])
        # A Bloom filter whose bits for a key lie in one word, so that a test is one read of memory.
        bits = (len(hashes) // KEYS_PER_WORD + 1).bit_length()
        self.shift, self.words = np.uint64(64 - bits), np.zeros(1 << bits, np.uint64)
        np.bitwise_or.at(self.words, *self._places(hashes))

    def select(self, rows: Rows, among: Offsets, column: int) -> Offsets:
        starts, ends = rows.field(among, column)
        # A key that is padded, quoted or no UUID goes on to the parser.
        unusual = ends - starts != UUID_BYTES
        if unusual.all():
            return among
        word, mask = self._places(_hash_at(rows.block.data, np.where(unusual, 0, starts)))
        return among[unusual | (self.words[word] & mask == mask)]

    def _places(self, hashes: NDArray[np.uint64]) -> tuple[NDArray[np.int64], NDArray[np.uint64]]:
        chosen = (hashes >> np.uint64(20)).astype(np.uint16)
        return (hashes >> self.shift).view(np.int64), PATTERNS.take(chosen)


def _hash_series(uuids: pl.Series) -> NDArray[np.uint64]:
    text = uuids.filter(uuids.str.len_bytes() == UUID_BYTES).str.join().item().encode()
    return _hash_at(text, np.arange(0, len(text), UUID_BYTES))


def _hash_at(text: bytes, starts: Offsets) -> NDArray[np.uint64]:
    """Mixes a UUID's first and last eight characters, whatever their case."""
    words: NDArray[np.uint64] = np.ndarray((max(len(text) - 7, 0),), np.uint64, text, strides=(1,))
    mixed = (words[starts] | LOWER_CASE) * MIX + (words[starts + (UUID_BYTES - 8)] | LOWER_CASE)
    return (mixed ^ mixed >> np.uint64(32)) * MIX

"""Picks the photos of wanted observations out of raw text, so that the other 98% are never parsed."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from divshift.kernels import compiled
from divshift.tables.lines import Block, Header
from divshift.udfs.sources.dump.fields import Bytes, Fields, Marks

UUID_BYTES = 36
KEYS_PER_WORD = 3
PATTERNS = np.bitwise_or.reduce(np.uint64(1) << np.random.default_rng(0).integers(0, 64, (6, 1 << 12), np.uint64))
LOWER_CASE = np.uint64(0x2020202020202020)
MIX = np.uint64(0x9E3779B97F4A7C15)

Words = NDArray[np.uint64]


class KeyFilter:
    """Never misses a wanted UUID. The few others that it lets by are dropped by the join that follows."""

    def __init__(self, wanted: Iterable[pl.Series], header: Header) -> None:
        self.header = header
        hashes = np.concatenate([np.zeros(1, np.uint64), *map(_hash_series, wanted)])
        # A Bloom filter whose bits for a key lie in one word, so that a test is one read of memory.
        bits = (len(hashes) // KEYS_PER_WORD + 1).bit_length()
        self.shift = np.uint64(64 - bits)
        self.words = np.zeros(1 << bits, np.uint64)
        np.bitwise_or.at(self.words, *self._places(hashes))

    def pick(self, block: Block) -> tuple[Block, int]:
        """The rows that may be wanted or malformed, and the number of the others."""
        if self.header.quoted and b'"' in block.data:
            return block, 0
        fields = Fields(block, self.header.separator)
        columns = self.header.columns
        starts = _key_starts(fields.marks, fields.row_marks, len(columns), columns.index("observation_uuid"))
        word, mask = self._places(_hash_at(fields.text, starts))
        wanted = (starts < 0) | (self.words.take(word) & mask == mask)
        return fields.only(wanted), len(wanted) - np.count_nonzero(wanted)

    def _places(self, hashes: Words) -> tuple[NDArray[np.int64], Words]:
        return (hashes >> self.shift).view(np.int64), PATTERNS.take((hashes.view(np.int64) >> 20) & (len(PATTERNS) - 1))


def _hash_series(uuids: pl.Series) -> Words:
    text = np.frombuffer(uuids.filter(uuids.str.len_bytes() == UUID_BYTES).str.join().item().encode(), np.uint8)
    return _hash_at(text, np.arange(0, len(text), UUID_BYTES, np.int32))


@compiled
def _key_starts(marks: Marks, row_marks: Marks, width: int, column: int) -> Marks:
    """-1 for a row that is ragged, or whose key is padded or no UUID."""
    starts = np.full(len(row_marks) - 1, -1, np.int32)
    for row in range(len(starts)):
        before = row_marks[row] + column
        if row_marks[row + 1] - row_marks[row] == width and marks[before + 1] - marks[before] == UUID_BYTES + 1:
            starts[row] = marks[before] + 1
    return starts


@compiled
def _hash_at(text: Bytes, starts: Marks) -> Words:
    """Mixes a UUID's first and last eight characters, whatever their case."""
    hashes = np.zeros(len(starts), np.uint64)
    for row in range(len(starts)):
        if starts[row] >= 0:
            first = last = LOWER_CASE
            for place in range(8):
                first |= np.uint64(text[np.uintp(starts[row] + place)]) << np.uint64(8 * place)
                last |= np.uint64(text[np.uintp(starts[row] + place + UUID_BYTES - 8)]) << np.uint64(8 * place)
            mixed = first * MIX + last
            hashes[row] = (mixed ^ mixed >> np.uint64(32)) * MIX
    return hashes

"""The values of Spark SQL's `xxhash64`, so that a query can work out any outing or draw again."""

from itertools import repeat

import numpy as np
import polars as pl
import xxhash
from numpy.typing import NDArray

SPARK_SEED = 42
# These are numbered as in the specification of XXH64.
PRIME_1 = np.uint64(0x9E3779B185EBCA87)
PRIME_2 = np.uint64(0xC2B2AE3D27D4EB4F)
PRIME_3 = np.uint64(0x165667B19E3779F9)
PRIME_4 = np.uint64(0x85EBCA77C2B2AE63)
PRIME_5 = np.uint64(0x27D4EB2F165667C5)


def xxhash64(values: pl.Series, seed: int | None = None) -> pl.Series:
    """Compute Spark's `xxhash64(value)` or `xxhash64(seed, value)`, of text or of 64-bit whole numbers."""
    start = SPARK_SEED
    if seed is not None:
        fits_an_int = -(1 << 31) <= seed < 1 << 31
        width = 4 if fits_an_int else 8
        start = xxhash.xxh64_intdigest(seed.to_bytes(width, "little", signed=True), start)
    if values.dtype == pl.String:
        texts = values.fill_null("").cast(pl.Binary).to_list()
        hashes = np.fromiter(map(xxhash.xxh64_intdigest, texts, repeat(start)), np.uint64, len(texts))
    else:
        hashes = _of_numbers(values.fill_null(0).to_numpy().view(np.uint64), np.uint64(start))
    # Spark passes over a null.
    return pl.Series(np.where(values.is_null().to_numpy(), np.uint64(start), hashes).view(np.int64))


def _of_numbers(numbers: NDArray[np.uint64], seed: np.uint64) -> NDArray[np.uint64]:
    """Compute XXH64 of eight bytes. A call to the library for each number takes twenty times as long."""

    def rotated(words: NDArray[np.uint64], bits: int) -> NDArray[np.uint64]:
        return words << np.uint64(bits) | words >> np.uint64(64 - bits)

    length = np.uint64(8)
    # An array wraps round silently, where a scalar would warn.
    start = np.array([PRIME_5]) + seed + length
    state = start ^ (rotated(numbers * PRIME_2, 31) * PRIME_1)
    state = rotated(state, 27) * PRIME_1 + PRIME_4
    # The avalanche spreads each bit over the whole word.
    state = (state ^ state >> np.uint64(33)) * PRIME_2
    state = (state ^ state >> np.uint64(29)) * PRIME_3
    return state ^ state >> np.uint64(32)

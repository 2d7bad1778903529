"""Finds the fields of a block of unquoted rows in one compiled pass, so that most rows need not be parsed."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from divshift.kernels import compiled
from divshift.tables.lines import NEWLINE, Block

Bytes = NDArray[np.uint8]
Flags = NDArray[np.bool_]
Marks = NDArray[np.int32]

LANES = 64


class Fields:
    """A row's fields lie between its marks, of which the first is the end of the row before."""

    def __init__(self, block: Block, separator: str) -> None:
        self.block = block
        self.text = np.frombuffer(block.data, np.uint8)
        self.marks, self.row_marks = _find_marks(self.text, ord(separator))

    def only(self, wanted: Flags) -> Block:
        """A block of these rows."""
        if wanted.all():
            return self.block
        rows = np.flatnonzero(wanted)
        starts, ends = (self.marks[self.row_marks[rows + step]] + 1 for step in (0, 1))
        return Block(_joined(self.text, starts, ends).tobytes(), self.block.line, rows)


def _type_equal_bits(_: Any, text: Any, start: Any, byte: Any) -> Any:
    """Give a bit for each of 64 bytes, set where it equals `byte`. LLVM picks the processor's vector instructions.

    A plain loop takes 1.4 s a GB against 0.5, which would add 8% to a build of 80 M observations.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), LANES)
        array = context.make_array(signature.args[0])
        address = builder.gep(array(context, builder, arguments[0]).data, [arguments[1]])
        lanes = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        first = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        repeated = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.bitcast(builder.icmp_unsigned("==", lanes, repeated), ir.IntType(LANES))

    return numba.uint64(text, numba.intp, numba.uint8), generate


_equal_bits: Any = intrinsic(_type_equal_bits)


@compiled
def _find_marks(text: Bytes, separator: int) -> tuple[Marks, Marks]:
    """The offsets of separators and row ends, and which of them are row ends. Both begin before the first row."""
    marks = np.empty(len(text) + 1, np.int32)
    row_marks = np.empty(len(text) + 1, np.int32)
    marks[0] = -1
    row_marks[0] = 0
    count = rows = 1
    whole = len(text) // LANES * LANES
    last = np.zeros(LANES, np.uint8)
    last[: len(text) - whole] = text[whole:]
    for start in range(0, len(text), LANES):
        ends = _equal_bits(text, start, NEWLINE) if start < whole else _equal_bits(last, 0, NEWLINE)
        both = ends | (_equal_bits(text, start, separator) if start < whole else _equal_bits(last, 0, separator))
        while both:
            lane: Any = trailing_zeros(both)  # type: ignore[call-arg]
            marks[np.uintp(count)] = start + lane
            row_marks[np.uintp(rows)] = count
            count += 1
            rows += np.intp((ends >> lane) & np.uint64(1))
            both &= both - np.uint64(1)
    return marks[:count], row_marks[:rows]


@compiled
def _joined(text: Bytes, starts: Marks, ends: Marks) -> Bytes:
    joined = np.empty((ends - starts).sum(), np.uint8)
    filled = np.uintp(0)
    for row in range(len(starts)):
        start = np.uintp(starts[row])
        length = np.uintp(ends[row] - starts[row])
        for place in range(length):
            joined[filled + place] = text[start + place]
        filled += length
    return joined

"""Picks the observations near the kept regions out of raw text, so that the far ones are never parsed."""

import numpy as np
from numpy.typing import NDArray

from divshift.kernels import compiled
from divshift.tables.lines import Block, Header
from divshift.udfs.layers.cover import Cover
from divshift.udfs.sources.dump.fields import Bytes, Fields, Flags, Marks

MINUS, POINT, ZERO = b"-.0"
UNREAD = 1000  # No degree is this.


class PlaceFilter:
    """It lets by every row that is ragged or has a place which it cannot read, for the parser to judge."""

    def __init__(self, cover: Cover, header: Header) -> None:
        self.header = header
        self.is_near = cover.by_whole_degrees()

    def pick(self, block: Block) -> tuple[Block, int]:
        """Give the rows that may be near, and the number of the others."""
        if self.header.quoted and b'"' in block.data:
            return block, 0
        fields = Fields(block, self.header.separator)
        columns = self.header.columns
        place = columns.index("longitude"), columns.index("latitude")
        wanted = _may_be_near(fields.text, fields.marks, fields.row_marks, len(columns), place, self.is_near)
        return fields.only(wanted), len(wanted) - int(np.count_nonzero(wanted))


@compiled
def _may_be_near(
    text: Bytes, marks: Marks, row_marks: Marks, width: int, place: tuple[int, int], is_near: NDArray[np.bool_]
) -> Flags:
    wanted = np.ones(len(row_marks) - 1, np.bool_)
    for row in range(len(wanted)):
        first = row_marks[row]
        if row_marks[row + 1] - first == width:
            longitude = _whole_degrees(text, marks[first + place[0]] + 1, marks[first + place[0] + 1])
            latitude = _whole_degrees(text, marks[first + place[1]] + 1, marks[first + place[1] + 1])
            if -180 <= longitude < 180 and -90 <= latitude < 90:
                wanted[row] = is_near[latitude + 90, longitude + 180]
    return wanted


@compiled
def _whole_degrees(text: Bytes, start: int, end: int) -> int:
    """Find the whole number n for which a plain decimal lies from n to n + 1, both included."""
    is_negative = start < end and text[np.uintp(start)] == MINUS
    first = start + is_negative
    degrees = 0
    place = first
    while place < min(end, first + 3) and np.uint8(text[np.uintp(place)] - ZERO) <= 9:
        degrees = degrees * 10 + text[np.uintp(place)] - ZERO
        place += 1
    if place == first or (place < end and text[np.uintp(place)] != POINT):
        return UNREAD
    for decimal in range(place + 1, end):
        if np.uint8(text[np.uintp(decimal)] - ZERO) > 9:  # As in an exponent.
            return UNREAD
    return -degrees - 1 if is_negative else degrees

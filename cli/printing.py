"""Aligned tables on stdout."""

from collections.abc import Iterable, Sequence

from divshift.errors import printable


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Numbers line up on the right. Lines are never cut, so the output can be piped."""
    rows = list(rows)
    cells = [list(header), *([_cell(value) for value in row] for row in rows)]
    for column in range(len(header)):
        width = max(len(row[column]) for row in cells)
        numeric = any(isinstance(row[column], int | float) for row in rows)
        for row in cells:
            row[column] = row[column].rjust(width) if numeric else row[column].ljust(width)
    print("\n".join((indent + "  ".join(row)).rstrip() for row in cells))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    if isinstance(value, int):
        return f"{value:,}"
    return "-" if value is None else printable(str(value))

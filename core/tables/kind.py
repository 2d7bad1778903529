"""How a column is read, and what the whole of its file shows about how its values are spelt."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import polars as pl

BLANKS = ["", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"]


class AmbiguousValue(Exception):
    """A value that could be read in two ways."""

    def __init__(self, rows: pl.Series, fix: str) -> None:
        self.row = rows.arg_true()[0]
        self.fix = fix
        self.column = ""
        self.value = ""


@dataclass(frozen=True)
class Spelling:
    """This gives the signs in one column and in all of them.

    Finding them reads the file, so it waits until a value needs it.
    """

    own: Callable[[], Collection[str]] = set
    of_file: Callable[[], Collection[str]] = set

    def choose(self, *options: str) -> str | None:
        """Choose the option that the column shows, or failing any there, the one that the file does."""
        shown = [each for each in options if each in self.own()]
        if not shown:
            shown = [each for each in options if each in self.of_file()]
        return shown[0] if len(shown) == 1 else None


@dataclass(frozen=True)
class Kind:
    """A kind of value has two readers. Both give null for text that they do not understand."""

    description: str
    # The dump's own spelling, as cheaply as possible.
    usual: Callable[[pl.Expr], pl.Expr]
    # Other spellings, tried only where `usual` fails. It is given stripped text.
    unusual: Callable[[pl.Series, Spelling], pl.Series] = lambda text, _: text
    # What the CSV parser may make of the text by itself, for `usual` to finish.
    parsed_as: type[pl.DataType] = pl.String
    # What some stripped text proves: that the day or month comes first, or which the decimal mark is.
    signs: Callable[[pl.Series], set[str]] = lambda _: set()
    # Text that `usual` misreads in a file of decimal commas.
    misread_among_commas: str | None = None

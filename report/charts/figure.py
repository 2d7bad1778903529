"""The look that all of the report's figures share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#22302a"
GREY = "#a9b1ac"
GREEN = "#2f7d5b"
ORANGE = "#c8601c"
BLUE = "#3a6ea5"
WIDTH_INCHES = 5
STYLE: Any = {
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "text.parse_math": False,  # A name may hold dollar signs.
    "svg.hashsalt": "divshift",
    **dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK),
}


@dataclass
class Chart:
    title: str
    caption: str
    svg: bytes = b""

    @contextmanager
    def drawn(self, height: float = 3.2) -> Iterator[Axes]:
        # A glyph that the font lacks is drawn as a box, and the tables have the name in full.
        with rc_context(STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):
            figure = Figure((WIDTH_INCHES, height), layout="constrained")
            buffer = BytesIO()
            yield figure.subplots()
            figure.savefig(buffer, format="svg", dpi=170, metadata=dict.fromkeys(["Date", "Creator", "Type"]))
        self.svg = buffer.getvalue()


def short(name: object, most: int = 44) -> str:
    text = "".join(character if character.isprintable() else " " for character in str(name))
    return text if len(text) <= most else text[: most - 1] + "…"


def height_for(rows: int) -> float:
    return max(0.9 + 0.22 * rows, 2.4)

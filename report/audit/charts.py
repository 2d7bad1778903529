"""An audit's maps and figures."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, LogNorm, Normalize
from matplotlib.ticker import NullFormatter, PercentFormatter, StrMethodFormatter

from divshift.io import files
from divshift.query.database import Database
from divshift.report.audit.findings import OF_PLACES, telling
from divshift.report.charts.figure import BLUE, GREEN, GREY, INK, ORANGE, Chart, height_for, short
from divshift.stats.audit.climate import STEPS
from divshift.stats.audit.gaps import distance
from divshift.store.audits import Audit

MOST_ROWS = 24
MOST_SUBJECTS = 4
MOST_MARKED = 10
EMPTY = "#dfe3dd"
PANELS = {
    "By time": ("the days", ("season", "weekday", "event")),
    "By year": ("the days", ("year",)),
    "By region": ("the area", ("region",)),
    "By family": ("the species recorded", ("taxon",)),
}


@dataclass(frozen=True)
class CellMap:
    cells: pl.DataFrame
    outline: pl.DataFrame
    cell_m: float

    @property
    def inches(self) -> float:
        """Give the height that suits the map's shape."""
        rows, columns = np.ptp(self.cells.select("grid_row", "grid_column").to_numpy(), axis=0) + 1
        return np.clip(4.1 * rows / columns + 0.3, 2.4, 4.4)

    def draw(self, axes: Axes, values: pl.Expr, **colours: Any) -> Any:
        rows, columns = self.cells.select("grid_row", "grid_column").to_numpy().T
        top = rows.min()
        left = columns.min()
        bottom = rows.max() + 1
        right = columns.max() + 1
        rings = [piece.select("x", "y").to_numpy() for piece in self.outline.partition_by("piece")]
        axes.add_collection(PolyCollection(rings, color=EMPTY, linewidth=0.3, rasterized=True, zorder=0))

        def paint(column: pl.Expr, **style: Any) -> Any:
            grid = np.full((bottom - top, right - left), np.nan)
            grid[rows - top, columns - left] = self.cells.select(column.cast(pl.Float64)).to_series().to_numpy()
            return axes.pcolormesh(range(left, right + 1), range(top, bottom + 1), grid, rasterized=True, **style)

        if not rings:
            paint(pl.lit(0), cmap=ListedColormap([EMPTY]))
        image = paint(values, **colours)
        self._add_scale(axes, left, right, bottom, top)
        return image

    def _add_scale(self, axes: Axes, left: int, right: int, bottom: int, top: int) -> None:
        size = max(right - left, bottom - top)
        length = next(cells for cells in (1, 2, 4, 10, 20, 40, 100, 200, 400, 1000, size) if cells >= size / 9)
        axes.plot([left, left + length], [bottom + size / 30] * 2, color=INK, linewidth=1.5, solid_capstyle="butt")
        axes.text(left + length + size / 60, bottom + size / 30, distance(length * self.cell_m), va="center", size=8)
        axes.set(xlim=(left - size / 50, right + size / 50), ylim=(bottom + size / 15, top - size / 50), aspect=1)
        axes.set_axis_off()


def audit_maps(database: Database, audit: Audit) -> Iterator[Chart]:
    cells = database.frame("SELECT cell, grid_row, grid_column, visits, completeness FROM cells")
    frame = CellMap(cells, files.read_parquet(audit.folder / "outline.parquet"), audit.facts["cell_m"])
    gaps = database.frame("SELECT rank, cell FROM gaps ORDER BY rank LIMIT ?", [MOST_MARKED]).join(cells, on="cell")

    caption = "A visit is one observer's day. Grey cells have none, and the numbers are the first gaps. North is up."
    chart = Chart("Where people have been", caption)
    with chart.drawn(frame.inches) as axes:
        colours = {"cmap": "magma_r", "norm": LogNorm(0.5, max(cells["visits"].to_numpy().max(), 10))}
        image = frame.draw(axes, pl.when(pl.col("visits") > 0).then("visits"), **colours)
        bar = axes.figure.colorbar(image, shrink=0.6, format="{x:,g}", label="visits")
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
        for rank, row, column in gaps.select("rank", "grid_row", "grid_column").rows():
            disc = {"boxstyle": "circle,pad=0.2", "color": BLUE}
            axes.text(column + 0.5, row + 0.5, str(rank), color="white", size=7, ha="center", va="center", bbox=disc)
    yield chart
    if cells["completeness"].count():
        caption = (
            "The species found, over the Chao2 estimate of those there. Grey cells have had too few visits to tell."
        )
        chart = Chart("How complete the lists are", caption)
        with chart.drawn(frame.inches) as axes:
            image = frame.draw(axes, pl.col("completeness"), cmap="viridis", norm=Normalize(0, 1))
            axes.figure.colorbar(image, shrink=0.6, format=PercentFormatter(1))
        yield chart


def audit_charts(database: Database) -> Iterator[Chart]:
    shares = database.frame("FROM shares WHERE region IS NULL")
    places = shares.filter(pl.col("kind").is_in(OF_PLACES))
    partitions = places.filter(kind="partition")
    if len(partitions):
        yield _shares("By spatial partition", "the area", partitions)
    layers, _ = telling(places.filter(kind="layer"), database.release.config())
    for rows in layers[:MOST_SUBJECTS]:
        name = rows["name"][0]
        yield _shares(f"By {name}", "the area", places.filter(kind="layer", name=name))
    terms = database.frame("FROM effort")
    if len(terms):
        yield _effort(terms)
    climates = database.frame("FROM climates")
    if len(climates):
        yield _climates(climates)
    for title, (there, kinds) in PANELS.items():
        rows = shares.filter(pl.col("kind").is_in(kinds))
        if len(rows):
            yield _shares(title, there, rows)


def _shares(title: str, there: str, rows: pl.DataFrame) -> Chart:
    largest = pl.max_horizontal("share", "available").rank("ordinal", descending=True) <= MOST_ROWS
    which = f" These are the largest {MOST_ROWS}." if len(rows) > MOST_ROWS else ""
    rows = rows.filter(largest)
    caption = f"Bars are shares of {there}, and dots of the records. Coloured ones differ beyond noise.{which}"
    chart = Chart(title, caption)
    with chart.drawn(height_for(len(rows)) - 0.3) as axes:
        axes.barh(range(len(rows)), rows["available"], color=EMPTY, height=0.75)
        _dots(axes, rows, rows["share"], rows["share"] > rows["available"], rows["value"].to_list())
        axes.set_xlim(0, None)
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0 if rows["high"].to_numpy().max() > 0.1 else None))
    return chart


def _effort(terms: pl.DataFrame) -> Chart:
    which = f" These are the {MOST_ROWS} surest." if len(terms) > MOST_ROWS else ""
    terms = terms.filter(pl.max_horizontal("low", 1 / pl.col("high")).rank("ordinal", descending=True) <= MOST_ROWS)
    caption = "How many times as dense visits are at one value as at another, with the other layers held fixed."
    chart = Chart("What effort follows", caption + which)
    with chart.drawn(height_for(len(terms))) as axes:
        names = [f"{short(layer, 14)}: {short(a, 14)} vs {short(b, 10)}" for layer, a, b in terms[:, :3].rows()]
        _dots(axes, terms, terms["ratio"], terms["ratio"] > 1, names)
        furthest = np.exp(np.abs(np.log(terms["ratio"].to_numpy())).max())
        reach = np.clip(furthest * 4, 10, 1e4)
        axes.axvline(1, color=GREY, linewidth=0.8, zorder=0)
        axes.set(xscale="log", xlim=(1 / reach, reach))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axes.xaxis.set_minor_formatter(NullFormatter())
    return chart


def _dots(axes: Axes, rows: pl.DataFrame, values: pl.Series, is_more: pl.Series, names: list[str]) -> None:
    colours = np.where(rows["significant"], np.where(is_more, ORANGE, BLUE), "#7d8781").tolist()
    axes.hlines(range(len(rows)), rows["low"], rows["high"], colors=colours, linewidth=1)
    axes.scatter(values, range(len(rows)), c=colours, s=20, zorder=3, clip_on=True)
    axes.set_yticks(range(len(rows)), [short(name) for name in names], size=8.5)
    axes.set_ylim(len(rows) - 0.4, -0.6)


def _climates(climates: pl.DataFrame) -> Chart:
    caption = "The first two principal components of the area's climate. Orange climates have no records."
    chart = Chart("Climate space", caption)
    with chart.drawn(3.6) as axes:
        for rows, colour in ((climates.filter(records=0), ORANGE), (climates.filter(pl.col("records") > 0), GREEN)):
            sizes = 4 + 100 * np.sqrt(rows["available"].to_numpy() / climates["available"].to_numpy().max())
            axes.scatter(rows["first_axis"], rows["second_axis"], s=sizes, color=colour, marker="s", linewidths=0)
        axes.set(xticks=[], yticks=[], xlim=(-1, STEPS), xlabel="first component", ylabel="second component")
    chart.caption += " Larger squares cover more of the area."
    return chart

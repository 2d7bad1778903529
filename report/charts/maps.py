"""Maps of a release's observations and of its layers' values at them, gridded in SQL."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

from divshift.io import files
from divshift.query.database import Database
from divshift.query.sql import identifier, literal
from divshift.report.charts.figure import GREY, Chart, short
from divshift.stats.audit.subjects import FEW_VALUES, holds_classes
from divshift.store import own_files

CELLS_ACROSS = 70
MARGIN_CELLS = 3
KM_A_DEGREE = 111.2
MOST_LAYERS = 8
MOST_CLASSES = 12
CLASS_COLOURS = (0, 2, 4, 6, 8, 10, 12, 16, 18, 3, 5, 9)  # Places in the colour map tab20, avoiding its greys.
LAND = ("#eceee9", "#e1e4de", "#d7dbd4")


@dataclass(frozen=True)
class Atlas:
    """The frame that a release's maps share. Longitudes run on past 180, so the Aleutians stay whole."""

    database: Database
    source: str = "observations"  # The rows that it frames and paints.
    least_cell: float = 1e-5  # In degrees of latitude.

    @cached_property
    def centre(self) -> Any:
        east = "radians(longitude)"
        query = f"SELECT degrees(atan2(sum(sin({east})), sum(cos({east})))) FROM {self.source}"
        return self.database.frame(query).item()

    @cached_property
    def x(self) -> str:
        return f"(longitude - 360 * round((longitude - ({self.centre})) / 360))"

    @cached_property
    def edges(self) -> tuple[Any, Any]:
        query = f"SELECT min({self.x}), max({self.x}), min(latitude), max(latitude) FROM {self.source}"
        west, east, south, north = self.database.frame(query).row(0)
        squeeze = max(np.cos(np.radians((south + north) / 2)), 0.1)
        extent = max((east - west) * squeeze, north - south)
        cell = max(extent / CELLS_ACROSS, self.least_cell)
        least_cells = min(CELLS_ACROSS, (north - south) / cell) * 2 / 3  # This keeps a map from being a thin strip.

        def axis(low: float, high: float, step: float) -> Any:
            cells = int(max((high - low) / step + 2 * MARGIN_CELLS, least_cells))
            middle = (low + high) / 2
            return middle + (np.arange(cells + 1) - cells / 2) * step

        return axis(west, east, cell / squeeze), axis(south, north, cell)

    def cells(self, value: str) -> pl.DataFrame:
        """Aggregate the rows in each cell that has any."""
        column, row = (
            f"floor(({name} - ({edges[0]})) / {edges[1] - edges[0]})::INT"
            for name, edges in zip((self.x, "latitude"), self.edges, strict=True)
        )
        query = f"SELECT {row} AS row, {column} AS col, {value} AS value FROM {self.source} GROUP BY 1, 2"
        return self.database.frame(query).drop_nulls()

    def paint(self, axes: Axes, cells: pl.DataFrame, values: ArrayLike, **colours: Any) -> Any:
        across, up = self.edges
        grid = np.full((len(up) - 1, len(across) - 1), np.nan)
        grid[cells["row"], cells["col"]] = values
        rings, shades = self._land
        axes.add_collection(PolyCollection(rings, color=shades, linewidth=0.3, rasterized=True, zorder=0))
        axes.set(xlim=across[[0, -1]], ylim=up[[0, -1]], aspect=(across[1] - across[0]) / (up[1] - up[0]))
        axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{(x + 180) % 360 - 180:.7g}°"))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:.7g}°"))
        axes.locator_params(nbins=4)
        return axes.pcolormesh(across, up, grid, rasterized=True, **colours)

    @cached_property
    def _land(self) -> tuple[list[Any], list[str]]:
        rings = []
        shades = []
        release = self.database.release
        for path in own_files.parquet_files(release.table("outline")) if release.config().regions.path else ():
            outline = files.read_parquet(path).with_columns(pl.col("region").rank("dense"))
            for piece in outline.partition_by("piece"):
                corners = piece.select("longitude", "latitude").to_numpy()
                turns = round((corners[0, 0] - self.centre) / 360)
                rings.append(corners - [360 * turns, 0])
                shades.append(LAND[piece["region"][0] % len(LAND)])
        return rings, shades


def maps(database: Database) -> Iterator[Chart]:
    yield from _ranges(database)
    atlas = Atlas(database)
    config = database.release.config()
    if atlas.centre is None:
        return
    yield shaded(atlas, Chart("Observation density", "Observations in each cell."), atlas.cells("count(*)"), log=True)
    audit = database.release.audit
    where = "at each cell's observations"
    if audit:
        atlas = Atlas(database, "background")
        where = "over each cell"
    entries = [name for name in config.layers if not (audit and name in audit.facts["left_out"])]
    for entry in entries[:MOST_LAYERS]:
        name = next(name for name in database.manifest["layers"] if fnmatchcase(name, entry))
        column = identifier(name)
        values = database.frame(f"SELECT DISTINCT {column} FROM {atlas.source} LIMIT {FEW_VALUES + 1}").to_series()
        if holds_classes(config, values):
            cells = atlas.cells(f"mode({column} ORDER BY {column})")
            yield _classed(atlas, Chart(name, f"The commonest value {where}."), cells, config.layers[entry].label)
        else:
            yield shaded(atlas, Chart(name, f"The mean {where}."), atlas.cells(f"avg({column})"))


def _ranges(database: Database) -> Iterator[Chart]:
    # A softmax gives no exact 0. A range that has one was read from a list of each cell's best classes.
    query = """
        SELECT species, run, cell_km, count(*) > count(probability), bool_or(probability = 0)
        FROM ranges WHERE release = ? GROUP BY ALL ORDER BY ALL
    """
    for species, run, cell_km, is_masked, is_cut in database.frame(query, [database.release.name]).rows():
        caption = f"Run {run}'s chance that an observation made here is of this species, among those that it knows."
        caption += " It is blank where a layer is outside the range that it trained on." if is_masked else ""
        if is_cut:
            caption += " This map is out of date: it shows 0 where the chance is only small. Run divshift range again."
        wanted = {"release": database.release.name, "species": species, "run": run}
        tests = [f"{column} = {literal(value)}" for column, value in wanted.items()]
        rows = f"ranges WHERE {' AND '.join(tests)} AND cell_km IS NOT DISTINCT FROM {cell_km or 'NULL'}"
        # The map's cells are larger than the range's, so that each holds some of them.
        atlas = Atlas(database, rows, cell_km / KM_A_DEGREE * 1.5) if cell_km else Atlas(database, rows)
        yield shaded(atlas, Chart(f"Predicted range of {species}", caption), atlas.cells("avg(probability)"))


def shaded(atlas: Atlas, chart: Chart, cells: pl.DataFrame, log: bool = False) -> Chart:
    with chart.drawn(4.2) as axes:
        values = cells["value"].to_numpy()
        colours = {"cmap": "magma_r", "norm": LogNorm(0.5, max(values.max(), 10))} if log else {"cmap": "viridis"}
        image = atlas.paint(axes, cells, values, **colours)
        bar = axes.figure.colorbar(image, shrink=0.7, format="{x:,g}")
        bar.ax.yaxis.set_minor_formatter(NullFormatter())
    return chart


def _classed(atlas: Atlas, chart: Chart, cells: pl.DataFrame, label: Callable[[object], str]) -> Chart:
    counts = cells["value"].value_counts().sort("count", "value", descending=[True, False])
    classes = counts["value"].head(MOST_CLASSES).sort().to_list()
    palette: list[Any] = [colormaps["tab20"](number) for number in CLASS_COLOURS[: len(classes)]]
    palette.append(GREY)
    with chart.drawn(4.2) as axes:
        codes = cells["value"].replace_strict(classes, range(len(classes)), default=len(classes))
        atlas.paint(axes, cells, codes, cmap=ListedColormap(palette), vmin=0, vmax=len(classes))
        names = [short(label(value), 20) for value in classes] + (["other"] if len(counts) > len(classes) else [])
        keys = [Patch(color=colour) for colour in palette[: len(names)]]
        axes.legend(keys, names, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=0.8)
    return chart

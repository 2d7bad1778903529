"""The cells that are most worth a visit."""

from typing import Any

import numpy as np
import polars as pl
from scipy.spatial import KDTree

GAPS = {"rank": pl.Int32, "cell": pl.Int64, "longitude": pl.Float64, "latitude": pl.Float64, "reason": pl.String}
NOTABLE_CLIMATE = 0.1


def distance(metres: float) -> str:
    if metres >= 999_500:  # Three digits would round this to 1e+03.
        return f"{metres / 1000:,.0f} km"
    if metres >= 1000:
        return f"{metres / 1000:,.3g} km"
    return f"{metres:.0f} m"


def rank_gaps(cells: pl.DataFrame, cell_m: float, count: int) -> pl.DataFrame:
    """A cell is worth its `land`, times what a visit would find new, times one plus its remoteness and `new_climate`.

    Each gap that is taken counts as visited, so that the list spreads over the area.
    """
    places = cells.select("grid_row", "grid_column").to_numpy()
    is_visited = cells["visits"].to_numpy() > 0
    to_visited = KDTree(places[is_visited]).query(places)[0] if is_visited.any() else np.zeros(len(cells))
    # Good and Turing's chance that the next find is of a new species, with one imagined new find.
    unknown = cells.select(pl.col("land") * (pl.col("uniques") + 1) / (pl.col("finds") + 1)).to_series().to_numpy()
    open_to = unknown.copy()
    remote = to_visited
    rows = []
    for rank in range(1, count + 1):
        remoteness = remote / max(to_visited.max(), 1)
        worth = open_to * (1 + remoteness + cells["new_climate"].to_numpy())
        best = int(worth.argmax())
        if not worth[best]:
            break
        cell = cells.row(best, named=True)
        rows.append((rank, cell["cell"], cell["longitude"], cell["latitude"], _reason(cell, to_visited[best] * cell_m)))
        open_to[best] = 0
        remote = np.minimum(remote, np.linalg.norm(places - places[best], axis=1))
    return pl.DataFrame(rows, GAPS, orient="row")


def _reason(cell: dict[str, Any], to_visited_m: float) -> str:
    visits = cell["visits"]
    richness = cell["richness"]
    if not visits:
        nearest = f" The nearest cell with any is {distance(to_visited_m)} away." if to_visited_m else ""
        reason = f"It has no records.{nearest}"
    elif cell["completeness"] is None:
        noun = "visits" if visits > 1 else "visit"
        reason = f"It has had {visits} {noun}, with {richness:,} species named."
    else:
        reason = f"{visits:,} visits found {richness:,} species, and {cell['uniques']:,} of those only once."
    if cell["new_climate"] >= NOTABLE_CLIMATE:
        reason += f" {cell['new_climate']:.0%} of it has a climate with no records."
    return reason

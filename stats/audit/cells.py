"""What is known of each cell: its visits, its species, and how complete that list is."""

import numpy as np
import polars as pl
from scipy import ndimage

from divshift.stats.audit.records import VISIT, placed_within

# With fewer visits than this, a list that has barely begun can seem complete.
LEAST_VISITS = 5
LEAST_EFFORT = 0.01


def sightings(records: pl.DataFrame, cell_m: float) -> pl.DataFrame:
    """Select what `count_cells` needs of the records that are accurate enough."""
    return records.filter(placed_within(cell_m)).select("cell", "observer_id", "species_id", visit=VISIT)


def count_cells(seen: pl.DataFrame) -> pl.DataFrame:
    """Count visits and species in each cell. `seen` has all the sightings of its cells.

    A species is among the `uniques` if one visit found it, and among the `duplicates` if two did.
    """
    named = seen.drop_nulls("species_id")
    found_on = pl.col("visit")
    effort = seen.group_by("cell").agg(
        records=pl.len(), visits=found_on.n_unique(), observers=pl.col("observer_id").drop_nulls().n_unique()
    )
    lists = named.group_by("cell").agg(lists=found_on.n_unique())
    species = (
        named.group_by("cell", "species_id")
        .agg(found_on.n_unique())
        .group_by("cell")
        .agg(richness=pl.len(), uniques=(found_on == 1).sum(), duplicates=(found_on == 2).sum(), finds=found_on.sum())
    )
    return effort.join(lists.join(species, on="cell"), on="cell", how="left").fill_null(0).cast(pl.Int64)


def with_completeness(cells: pl.DataFrame) -> pl.DataFrame:
    """Add richness over its Chao2 estimate (Chao 1987), in which each visit that named a species is a sample."""
    samples = pl.col("lists")
    once = pl.col("uniques")
    twice = pl.col("duplicates")
    classic = once**2 / (2 * twice)
    bias_corrected = once * (once - 1) / 2
    unseen = pl.when(twice > 0).then(classic).otherwise(bias_corrected) * (samples - 1) / samples
    estimate = pl.when(samples >= LEAST_VISITS).then(pl.col("richness") + unseen)
    return cells.with_columns(estimated_richness=estimate, completeness=pl.col("richness") / estimate)


def with_effort(cells: pl.DataFrame, shape: tuple[int, int]) -> pl.DataFrame:
    """Add the density of visits, smoothed by a Gaussian kernel one cell wide.

    It is 1 on average and never 0, as a bias file has to be.
    """

    def smoothed(column: str) -> np.ndarray:
        values = np.zeros(shape, np.float32)
        values.flat[cells["cell"].to_numpy()] = cells[column].to_numpy()
        return ndimage.gaussian_filter(values, 1, mode="constant").flat[cells["cell"].to_numpy()].astype(float)

    areas = smoothed("area_km2")
    least_area = areas.max() / 100  # A sliver of land must not give a huge density.
    density = smoothed("visits") / np.maximum(areas, least_area)
    mean = np.average(density, weights=cells["area_km2"]) or 1
    return cells.with_columns(effort=np.maximum(density / mean, LEAST_EFFORT))

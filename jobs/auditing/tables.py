"""Writes what an audit found."""

from typing import Any

import polars as pl
from upath import UPath

from divshift.config import AuditConfig
from divshift.io import files
from divshift.jobs.auditing.study_area import StudyArea
from divshift.jobs.auditing.tallies import Tallies
from divshift.query.database import Database
from divshift.stats.audit.cells import with_completeness, with_effort
from divshift.stats.audit.climate import CLIMATES
from divshift.stats.audit.conclusions import Conclusions
from divshift.stats.audit.gaps import rank_gaps
from divshift.stats.audit.records import FINEST_M
from divshift.udfs.audit import gis_files
from divshift.udfs.building.writing import write_points

TARGET_GROUP = 10_000
BANDS = ["records", "visits", "observers", "richness", "estimated_richness", "completeness"]
CELL_COLUMNS = ["cell", "grid_row", "grid_column", "longitude", "latitude", "area_km2"]


def write_tables(
    folder: UPath, area: StudyArea, tallies: Tallies, conclusions: Conclusions, settings: AuditConfig
) -> None:
    climates = pl.DataFrame(schema=CLIMATES)
    is_new = pl.lit(False)
    if area.climates and tallies.by_climate is not None:
        climates = area.climates.table(tallies.by_climate)
        is_new = area.climates.lacks(tallies.by_climate)
    cells = _cells(area, is_new)
    gaps = rank_gaps(cells, area.grid.cell_m, settings.gaps)
    for name, rows in {"shares": conclusions.shares, "effort": conclusions.effort, "climates": climates}.items():
        files.write_parquet(folder / name / f"{name}.parquet", rows)
    write_points(folder / "gaps" / "gaps.parquet", gaps)
    places = tallies.visits.unique(["longitude", "latitude"], keep="first", maintain_order=True)
    write_points(folder / "target_group" / "target_group.parquet", places.drop("_visit", "_party").head(TARGET_GROUP))
    shown = cells.select(*CELL_COLUMNS, *BANDS, "uniques", "duplicates", "effort", "new_climate")
    gis_files.write_cells(folder / "cells" / "cells.parquet", shown, area.grid)
    gis_files.write_geotiff(folder / "cells.tif", cells, BANDS, area.grid)
    gis_files.write_geotiff(folder / "effort.tif", cells, ["effort"], area.grid)
    files.write_parquet(folder / "outline.parquet", area.outline)


def facts_of(database: Database, area: StudyArea) -> dict[str, Any]:
    """The area, and what became of each record on its map."""
    grain_m = max(area.grid.cell_m, FINEST_M)
    mapped = int(area.visited["records"].sum())
    query = "SELECT count(*), count_if(positional_accuracy > ?), count(positional_accuracy) FROM observations"
    records, coarse, stated = (int(count or 0) for count in database.frame(query, [grain_m]).row(0))
    return {
        "area_km2": area.km2,
        "cell_m": area.grid.cell_m,
        "grain_m": grain_m,
        "crs": area.grid.crs,
        "records": {"mapped": mapped, "coarse": coarse, "strays": records - coarse - mapped},
        "no_accuracy": records - stated,
        "climate_layers": area.climates.layers if area.climates else [],
    }


def _cells(area: StudyArea, is_new_climate: pl.Expr) -> pl.DataFrame:
    """Those that hold some of the area, or any record."""
    is_water = pl.any_horizontal(False, *(each.is_water for each in area.variables))
    points = area.background.select("cell", is_land=~is_water, is_new=is_new_climate)
    cells = points.group_by("cell").agg(
        area_km2=pl.len() * area.km2_each,
        land=pl.col("is_land").sum() * area.km2_each / (area.grid.cell_m / 1000) ** 2,
        new_climate=pl.col("is_new").mean(),
    )
    cells = cells.join(area.visited, on="cell", how="full", coalesce=True).fill_null(0).sort("cell")
    cells = with_effort(with_completeness(cells), (area.grid.height, area.grid.width))
    return gis_files.with_places(cells, area.grid)

"""The commands for models of which species live at a place."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from upath import UPath

from divshift.errors import InputError, suggest
from divshift.io import files
from divshift.io.files import Place
from divshift.query.database import Database
from divshift.query.partitions import OBSERVATION_NUMBER, TRAIN, Partitions
from divshift.query.sql import identifier
from divshift.stats.challenges.geolifeclef import write_submission
from divshift.stats.task import Task
from divshift.stats.whole_scores import in_blocks
from divshift.store import Release, Store
from divshift.store.schemas import RANGES
from divshift.tables.species_names import match_species
from divshift.training.run import find_run
from divshift.training.trainer import Trainer

RANGE_CELLS = 20_000


@dataclass(frozen=True)
class Range:
    rows: pl.DataFrame  # Of `ranges`.
    report: UPath
    geotiff: UPath


def submission(output: Place, store: Place, run: str, partition: str | None = None) -> int:
    """Write a GeoLifeCLEF submission for the observations with no species, or a test split. Returns their number."""
    release, config, task = find_run(Store(store), run, of_places=True)
    rows = "partitions WHERE name = ? AND split = 'test'" if partition else "observations WHERE species_id IS NULL"
    query = f"SELECT DISTINCT {OBSERVATION_NUMBER} AS photo_id, observation_uuid FROM {rows} ORDER BY 1"
    places = Database(release).frame(query, [partition] if partition else [])
    if places.is_empty():
        raise InputError(f"{store}: there are no such observations. Build with the test files, or check --partition.")
    _, predictions = Trainer(release, config).predict(task, places)
    write_submission(files.locate(output), places["observation_uuid"], predictions)
    return len(places)


def species_range(species: str, store: Place, run: str, cell_km: float | None = None) -> Range:
    """Map a species' predicted range, in the report and as a GeoTIFF."""
    from divshift.report.page import write_report
    from divshift.udfs.audit.area import area_of
    from divshift.udfs.audit.gis_files import write_geotiff

    release, config, task = find_run(Store(store), run, of_places=True)
    if config.training.inputs == "patches":
        raise InputError(f"{run}: a map has no patches. Use a run of --recipe covariates.")
    database = Database(release)
    trainer = Trainer(release, config)
    model = trainer.run_for(task)
    names = {
        label: name for label, name in Partitions(database, config).label_names().items() if label in model.classes
    }
    label = match_species(pl.Series([species]), names).item()
    if label not in names:
        raise InputError(f"{run}: it has not learnt {species}. {suggest(species, names.values())}")
    area = area_of(database, RANGE_CELLS, cell_km)
    points = with_covariates(release, area.lattice(np.empty(0, np.int64), None).points)
    at = trainer.at_points(task, points.with_columns(photo_id=pl.int_range(pl.len())))
    place = model.classes.index_of(label)
    # Each is a copy, since a view would keep its whole block in memory.
    chances = np.concatenate([at(cells).scores[:, place].copy() for cells in in_blocks(np.arange(len(points)))])
    size = area.grid.cell_m / 1000
    constants = {"release": release.name, "run": model.name, "species": names[label], "cell_km": size}
    rows = points.with_columns(
        probability=pl.when(_is_like_training(database, task)).then(pl.Series(chances)),
        **{column: pl.lit(value) for column, value in constants.items()},
    )
    stem = release.rows_in("ranges") / f"{label}-{model.name}-{size:g}km"
    files.write_parquet(stem.with_name(f"{stem.name}.parquet"), rows.select(list(RANGES)))
    geotiff = release.report / "ranges" / f"{stem.name}.tif"
    write_geotiff(geotiff, rows, ["probability"], area.grid)
    return Range(rows.select(list(RANGES)), write_report(database), geotiff)


def with_covariates(release: Release, points: pl.DataFrame) -> pl.DataFrame:
    """Sample the layers that the release was built from."""
    if not release.covariates:
        return points
    from divshift.udfs.layers.as_built import layers_as_built
    from divshift.udfs.layers.layers import with_values

    entries = dict.fromkeys(map(release.config().layer_entry, release.covariates))
    return with_values(points, [layer for entry in entries for layer in layers_as_built(release, entry)])


def _is_like_training(database: Database, task: Task) -> pl.Expr:
    """Tell whether every layer is within the range of the training places' values."""
    layers = database.release.covariates
    query = f"SELECT {', '.join([f'{OBSERVATION_NUMBER} AS photo_id', *map(identifier, layers)])} FROM observations"
    seen = database.frame(query).join(task.photos.filter(TRAIN), on="photo_id", how="semi")
    within = (
        pl.col(name).is_between(seen[name].min(), seen[name].max()).fill_null(seen[name].has_nulls()) for name in layers
    )
    return pl.all_horizontal(True, *within)

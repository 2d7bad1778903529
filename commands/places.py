"""The commands for models of which species live at a place."""

import polars as pl
from upath import UPath

from divshift import identity
from divshift.errors import InputError, suggest
from divshift.io import files
from divshift.io.files import Place
from divshift.query.database import Database
from divshift.query.partitions import OBSERVATION_NUMBER, Partitions
from divshift.stats.challenges.geolifeclef import write_submission
from divshift.store import Release, Store
from divshift.store.schemas import RANGES
from divshift.tables.species_names import match_species
from divshift.training.run import find_run
from divshift.training.trainer import Trainer


def submission(output: Place, store: Place, run: str, partition: str | None = None) -> int:
    """Write a GeoLifeCLEF submission for the observations with no species, or a test split. Returns their number."""
    release, config, task = find_run(Store(store), run, of_places=True)
    rows = "partitions WHERE name = ? AND split = 'test'" if partition else "observations WHERE species_id IS NULL"
    query = f"SELECT DISTINCT {OBSERVATION_NUMBER} AS photo_id, observation_uuid FROM {rows} ORDER BY 1"
    if (places := Database(release).frame(query, [partition] if partition else [])).is_empty():
        raise InputError(f"{store}: there are no such observations. Build with the test files, or check --partition.")
    _, predictions = Trainer(release, config).predict(task, places)
    write_submission(files.locate(output), places["observation_uuid"], predictions)
    return len(places)


def species_range(species: str, store: Place, run: str) -> tuple[pl.DataFrame, UPath]:
    """Map a species' predicted range. Returns its rows of `ranges`, and the report that shows them."""
    from divshift.report.charts.maps import Atlas
    from divshift.report.page import write_report

    release, config, task = find_run(Store(store), run, of_places=True)
    if config.training.inputs == "patches":
        raise InputError(f"{run}: a map has no patches. Use a run of --recipe covariates.")
    database, trainer = Database(release), Trainer(release, config)
    model = trainer.run_for(task)
    names = {
        label: name for label, name in Partitions(database, config).label_names().items() if label in model.classes
    }
    if (label := match_species(pl.Series([species]), names).item()) not in names:
        raise InputError(f"{run}: it has not learnt {species}. {suggest(species, names.values())}")
    points = Atlas(database).land_points()
    found = trainer.predict_at(task, with_covariates(release, points))
    chances = found.explode("classes", "scores").group_by("photo_id").agg(pl.col("scores").filter(classes=label).sum())
    constants = {"release": pl.lit(release.name), "run": pl.lit(model.name), "species": pl.lit(names[label])}
    rows = points.with_columns(**constants, probability=chances.sort("photo_id")["scores"].cast(pl.Float64))
    files.write_parquet(release.rows_in("ranges") / f"{label}-{model.name}.parquet", rows := rows.select(list(RANGES)))
    return rows, write_report(database)


def with_covariates(release: Release, points: pl.DataFrame) -> pl.DataFrame:
    """Sample the layers that the release was built from."""
    if not release.covariates:
        return points
    from divshift.udfs.layers.layers import open_layers, with_values

    entries = ((pattern, own) for pattern, own in release.config().layers.items() if own.kind or not own.field)
    layers = [layer for entry in entries for layer in open_layers(*entry) if layer.name in release.covariates]
    if "tables_key" in release.manifest:  # Format 1 did not record its inputs' contents.
        now = identity.contents(path for layer in layers for path in layer.files())
        if changed := [path for path, contents in now.items() if release.manifest["inputs"].get(path) != contents]:
            raise InputError(f"{changed[0]}: it has changed since {release.name} was built. Build and train again.")
    return with_values(points.select("longitude", "latitude"), layers)

"""The commands that name the species in photos, and say when they cannot."""

from collections.abc import Sequence
from functools import partial

import duckdb
import polars as pl
from upath import UPath

from divshift import progress
from divshift.commands.places import with_covariates
from divshift.commands.studying import as_a_job, open_with_recipe
from divshift.errors import InputError
from divshift.io.files import Place, locate
from divshift.io.unasked import write_unasked
from divshift.photos.folder import PhotoFolder
from divshift.query.database import Database
from divshift.query.output import write_rows
from divshift.query.partitions import Partitions
from divshift.stats.challenges.plantclef import write_run
from divshift.stats.study import Study
from divshift.store import Store
from divshift.tables.species_names import listed_species
from divshift.training.open_set.naming import named, predict_folder
from divshift.training.open_set.recogniser import Recogniser
from divshift.training.open_set.trial import Trial, choose_species, run_lines, run_trial
from divshift.training.photos.exporting import export_run
from divshift.training.run import find_run
from divshift.training.trainer import Trainer


def open_set(
    partition: str,
    store: Place,
    *,
    test: str | None = None,
    hold_out: Place | None = None,
    rarest: int | None = None,
    share: float = 0.1,
    unknown_photos: Place | None = None,
    invasive: Place | None = None,
    pool: bool = False,
    run_file: Place | None = None,
    frozen: bool = False,
    recipe: str | None = None,
    release: str | None = None,
    overrides: Sequence[str] = (),
) -> pl.DataFrame:
    """Hold species out of training, and score how well they are rejected. Returns the rows of `results`."""
    with as_a_job(store, "open-set"):
        benchmark, config = open_with_recipe(store, release, overrides, frozen, recipe)
        if config.training.of_places:
            raise InputError("An open set needs a model of photos. Choose another --recipe.")
        trainer = Trainer(benchmark.release, config)
        study = Study(benchmark, config, trainer)
        held_out = listed_species(hold_out, study.names) or choose_species(
            study.partitions.photos(partition), rarest, share, config.training.seed
        )
        strangers = PhotoFolder.at(locate(unknown_photos)) if unknown_photos else None
        trial = Trial(partition, test or partition, held_out, strangers, listed_species(invasive, study.names), pool)
        found = run_trial(study, trainer, trial)
        if strangers and strangers.unreadable:
            progress.say(f"{len(strangers.unreadable):,} files in {unknown_photos} could not be read")
        if run_file:
            write_unasked(locate(f"{run_file}.truth.csv"), found.truth.write_csv().encode())
            write_run(locate(run_file), found.lines)
        return found.results


def predict(
    folder: Place,
    store: Place,
    run: str,
    *,
    invasive: Place | None = None,
    at: tuple[float, float] | None = None,
    details: Place | None = None,
    pool: bool = False,
    output: Place | None = None,
    run_file: Place | None = None,
) -> pl.DataFrame:
    """Name the species in a folder of photos. Returns a row for each file. `at` is a latitude and a longitude."""
    photos = PhotoFolder.at(locate(folder), locate(details) if details else None)
    if at:
        latitude, longitude = at
        if not (abs(latitude) <= 90 and abs(longitude) <= 180):
            raise InputError(f"--at {latitude} {longitude} is no place. Give the latitude first, in degrees.")
        photos.rows = photos.rows.with_columns(
            pl.col("latitude").fill_null(latitude), pl.col("longitude").fill_null(longitude)
        )
    release, config, task = find_run(Store(store), run, of_places=False)
    names = Partitions(Database(release), config).label_names()
    flagged = listed_species(invasive, names)
    recogniser = Recogniser(Trainer(release, config), task)
    predictions = predict_folder(recogniser, photos, partial(with_covariates, release), pool)
    rows = named(predictions, recogniser.rejection.accepts, photos, names, flagged)
    if output:
        with duckdb.connect() as connection:
            write_rows(connection.from_arrow(rows.to_arrow()), locate(output), "csv")
    if run_file:
        images = photos.rows.with_columns(image=pl.col("file").str.replace(r"\.\w+$", ""))
        write_run(locate(run_file), run_lines(predictions, images))
    return rows


def export_model(folder: Place, store: Place, run: str) -> UPath:
    """Write a run as a whole model that timm loads, with its class names. Returns the folder."""
    release, config, task = find_run(Store(store), run, of_places=False)
    names = Partitions(Database(release), config).label_names()
    target = locate(folder)
    export_run(Trainer(release, config).run_for(task), config.training, names, target)
    return target

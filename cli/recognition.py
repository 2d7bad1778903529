"""The commands that name the species in photos, and say when they cannot."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from divshift.cli.models import open_with_recipe
from divshift.cli.options import Frozen, Invasive, Overrides, Pool, RecipeOption, ReleaseOption, RunOption, StoreOption
from divshift.cli.printing import print_table, printable
from divshift.errors import InputError, some

RunFile = Annotated[Path | None, Option(help="Also write a PlantCLEF run file.", metavar="FILE")]


def open_set(
    partition: Annotated[str, Argument(help="The partition to train on.", metavar="PARTITION")],
    store: StoreOption,
    test: Annotated[str | None, Option(help="The partition to test on, if it is another.")] = None,
    hold_out: Annotated[str | None, Option(help="A list of the species to hold out.", metavar="FILE")] = None,
    rarest: Annotated[int | None, Option(min=0, help="Hold out this many of the rarest species.")] = None,
    share: Annotated[float, Option(min=0, max=0.9, help="Or else this share of them, at random.")] = 0.1,
    unknown_photos: Annotated[str | None, Option(help="More photos, of no known species.", metavar="FOLDER")] = None,
    invasive: Invasive = None,
    pool: Pool = False,
    run_file: RunFile = None,
    frozen: Frozen = False,
    recipe: RecipeOption = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Hold species out of training, and score how well they are rejected."""
    from divshift import files
    from divshift.photo_folder import PhotoFolder
    from divshift.stats.plantclef import write_run
    from divshift.stats.study import Study
    from divshift.training.open_set import Trial, choose_species, run_trial
    from divshift.training.trainer import Trainer

    benchmark, config = open_with_recipe(store, release, overrides, frozen, recipe)
    if config.training.of_places:
        raise InputError("An open set needs a model of photos. Choose another --recipe.")
    trainer = Trainer(benchmark.release, config)
    study = Study(benchmark, config, trainer)
    held_out = listed_species(hold_out, study.names) or choose_species(
        study.partitions.photos(partition), rarest, share, config.training.seed
    )
    strangers = PhotoFolder.at(files.locate(unknown_photos)) if unknown_photos else None
    trial = Trial(partition, test or partition, held_out, strangers, listed_species(invasive, study.names), pool)
    outcome = run_trial(study, trainer, trial)
    first = outcome.results.row(0, named=True)
    known, others = first["in_domain_photos"], first["photos"] - first["in_domain_photos"]
    print(f"Run {first['run']} was tested on {known:,} photos of known species and {others:,} others.")
    if first["left_out"]:
        print(f"{first['left_out']:,} more were twins of what it learnt from.")
    if strangers and strangers.unreadable:
        print(f"{len(strangers.unreadable):,} files in {unknown_photos} could not be read.")
    table = outcome.results.drop_nulls("shifted").pivot("metric", index="remedy", values="shifted")
    print_table(["method", *table.columns[1:]], ((row[0].replace("none", "softmax"), *row[1:]) for row in table.rows()))
    if run_file:
        write_run(files.locate(run_file), outcome.lines)
        files.write_bytes(files.locate(f"{run_file}.truth.csv"), outcome.truth.write_csv().encode())
        print(f"The run file is {run_file}, and its answers are in {run_file}.truth.csv")


def predict(
    folder: Annotated[str, Argument(help="A folder of photos.", metavar="FOLDER")],
    store: StoreOption,
    run: RunOption,
    invasive: Invasive = None,
    at: Annotated[tuple[float, float] | None, Option(help="Where they were taken.", metavar="LAT LON")] = None,
    details: Annotated[
        str | None, Option(help="A table of file, latitude, longitude, observation.", metavar="FILE")
    ] = None,
    pool: Pool = False,
    output: Annotated[Path | None, Option(help="Write CSV to this file.")] = None,
    run_file: RunFile = None,
) -> None:
    """Name the species in a folder of photos."""
    import duckdb
    import polars as pl

    from divshift.benchmark import Benchmark
    from divshift.cli.places import with_raster_values
    from divshift.export import export
    from divshift.files import locate
    from divshift.partitions import Partitions
    from divshift.photo_folder import PhotoFolder
    from divshift.stats.plantclef import write_run
    from divshift.store import Store
    from divshift.training.naming import named, predict_folder
    from divshift.training.open_set import run_lines
    from divshift.training.recogniser import Recogniser
    from divshift.training.run import find_run
    from divshift.training.trainer import Trainer

    photos = PhotoFolder.at(locate(folder), locate(details) if details else None)
    if at:
        if not (abs(at[0]) <= 90 and abs(at[1]) <= 180):
            raise InputError(f"--at {at[0]} {at[1]} is no place. Give the latitude first, in degrees.")
        photos.rows = photos.rows.with_columns(
            pl.col("latitude").fill_null(at[0]), pl.col("longitude").fill_null(at[1])
        )
    release, config, task = find_run(Store(store), run, of_places=False)
    names = Partitions(Benchmark(release), config).label_names()
    flagged, recogniser = listed_species(invasive, names), Recogniser(Trainer(release, config), task)
    predictions = predict_folder(recogniser, photos, partial(with_raster_values, release), pool)
    rows = named(predictions, recogniser.rejection.accepts, photos, names, flagged)
    if output:
        with duckdb.connect() as connection:
            export(connection.from_arrow(rows.to_arrow()), output, "csv")
    else:
        shown = rows.with_columns(invasive=pl.when("invasive").then(pl.lit("INVASIVE")).otherwise(pl.lit("")))
        shown = shown.drop("species_id", *["invasive"] * (not flagged), *["note"] * (not photos.unreadable))
        print_table(shown.columns, shown.iter_rows())
    if run_file:
        images = photos.rows.with_columns(image=pl.col("file").str.replace(r"\.\w+$", ""))
        write_run(locate(run_file), run_lines(predictions.filter(recogniser.rejection.accepts), images))


def listed_species(path: str | None, names: dict[int, str]) -> list[int]:
    from divshift import progress
    from divshift.files import locate
    from divshift.species_names import read_species_list

    if path is None:
        return []
    found, strange = read_species_list(locate(path), names)
    if strange:
        progress.say(printable(f"{len(strange):,} of the species in {path} are not known here: {some(strange)}"))
    return found

"""The commands for models of which species live at a place."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import divshift
from divshift.cli.options import Overrides, ReleaseOption, RunOption, StoreOption
from divshift.errors import InputError, suggest

if TYPE_CHECKING:
    import polars as pl

    from divshift.store import Release


def patches(store: StoreOption, release: ReleaseOption = None, overrides: Overrides = None) -> None:
    """Cut or read a patch around each observation, and pack them for training."""
    from divshift.jobs.patches import patches

    opened = divshift.open(store, release).release
    if counts := patches(opened, opened.config(overrides or ())):
        print(f"{counts['photos']:,} patches are packed. {counts['empty']:,} of them are blank, for lack of data.")
    else:
        print("These patches are packed already.")


def submission(
    output: Annotated[Path, Argument(metavar="FILE")],
    store: StoreOption,
    run: RunOption,
    partition: Annotated[str | None, Option(help="Its test observations, instead of those with no species.")] = None,
) -> None:
    """Write a GeoLifeCLEF submission."""
    from divshift.benchmark import Benchmark
    from divshift.files import locate
    from divshift.partitions import OBSERVATION_NUMBER
    from divshift.stats.geolifeclef import write_submission
    from divshift.store import Store
    from divshift.training.run import find_run
    from divshift.training.trainer import Trainer

    release, config, task = find_run(Store(store), run, of_places=True)
    rows = "partitions WHERE name = ? AND split = 'test'" if partition else "observations WHERE species_id IS NULL"
    query = f"SELECT DISTINCT {OBSERVATION_NUMBER} AS photo_id, observation_uuid, species_id FROM {rows} ORDER BY 1"
    if (places := Benchmark(release).frame(query, [partition] if partition else [])).is_empty():
        raise InputError(f"{store}: there are no such observations. Build with the test files, or check --partition.")
    write_submission(locate(output), places["observation_uuid"], Trainer(release, config).predict(task, places)[1])
    print(f"{output} has {len(places):,} observations.")


def species_range(
    species: Annotated[str, Argument(help="A name or an id.", metavar="SPECIES")], store: StoreOption, run: RunOption
) -> None:
    """Map a species' predicted range in the report."""
    import polars as pl

    from divshift import files
    from divshift.benchmark import Benchmark
    from divshift.partitions import Partitions
    from divshift.report.maps import Atlas
    from divshift.report.page import write_report
    from divshift.schemas import RANGES
    from divshift.species_names import match_species
    from divshift.store import Store
    from divshift.training.run import find_run
    from divshift.training.trainer import Trainer

    release, config, task = find_run(Store(store), run, of_places=True)
    if config.training.inputs == "patches":
        raise InputError(f"{run}: a map has no patches. Use a run of --recipe covariates.")
    benchmark, trainer = Benchmark(release), Trainer(release, config)
    model = trainer.run_for(task)
    names = {
        label: name for label, name in Partitions(benchmark, config).label_names().items() if label in model.classes
    }
    if (label := match_species(pl.Series([species]), names).item()) not in names:
        raise InputError(f"{run}: it has not learnt {species}. {suggest(species, names.values())}")
    points = Atlas(benchmark).land_points()
    found = trainer.predict_at(task, with_raster_values(release, points))
    chances = found.explode("classes", "scores").group_by("photo_id").agg(pl.col("scores").filter(classes=label).sum())
    constants = {"release": pl.lit(release.name), "run": pl.lit(model.name), "species": pl.lit(names[label])}
    rows = points.with_columns(**constants, probability=chances.sort("photo_id")["scores"].cast(pl.Float64))
    files.write_parquet(
        release.store.root / "ranges" / release.name / f"{label}-{model.name}.parquet", rows.select(list(RANGES))
    )
    print(f"The report is {write_report(benchmark)}")


def with_raster_values(release: Release, points: pl.DataFrame) -> pl.DataFrame:
    """Sample the rasters that the release was built from."""
    import polars as pl

    if not release.raster_columns:
        return points
    from divshift import identity
    from divshift.udfs.layers import describe_only_rasters
    from divshift.udfs.rasters import sample_rasters

    rasters = describe_only_rasters(release.config())
    if "tables_key" in release.manifest:  # Format 1 did not record its inputs' contents.
        now = identity.contents(path for parts in rasters.values() for part in parts for path in part.files())
        if changed := [path for path, contents in now.items() if release.manifest["inputs"].get(path) != contents]:
            raise InputError(f"{changed[0]}: it has changed since {release.name} was built. Build and train again.")
    values = sample_rasters(rasters, *points.select("longitude", "latitude").to_numpy().T)
    return points.with_columns(pl.Series(name, column) for name, column in values.items())

"""The commands for places, unknown species and users' own photos."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from divshift import commands
from divshift.cli.options import Frozen, Invasive, Overrides, Pool, RecipeOption, ReleaseOption, RunOption, StoreOption
from divshift.cli.printing import print_table

RunFile = Annotated[Path | None, Option(help="Also write a PlantCLEF run file.", metavar="FILE")]


def patches(store: StoreOption, release: ReleaseOption = None, overrides: Overrides = None) -> None:
    """Cut or read a patch around each observation, and pack them for training."""
    if counts := commands.patches(store, release, overrides or ()):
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
    print(f"{output} has {commands.submission(output, store, run, partition):,} observations.")


def species_range(
    species: Annotated[str, Argument(help="A name or an id.", metavar="SPECIES")],
    store: StoreOption,
    run: RunOption,
    cell_km: Annotated[float | None, Option(min=0.001, max=5000, help="By default, it suits the area.")] = None,
) -> None:
    """Map a species' predicted range, in the report and as a GeoTIFF."""
    mapped = commands.species_range(species, store, run, cell_km)
    masked = mapped.rows["probability"].null_count()
    print(f"{masked:,} of {len(mapped.rows):,} cells are masked, as a layer there is outside the training range.")
    print(f"The GeoTIFF is {mapped.geotiff}\nThe report is {mapped.report}")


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
    overrides = overrides or []
    results = commands.open_set(**locals())
    first = results.row(0, named=True)
    known = first["in_domain_photos"]
    others = first["photos"] - first["in_domain_photos"]
    print(f"Run {first['run']} was tested on {known:,} photos of known species and {others:,} others.")
    if first["left_out"]:
        print(f"{first['left_out']:,} more were twins of what it learnt from.")
    table = results.drop_nulls("shifted").pivot("metric", index="remedy", values="shifted")
    print_table(["method", *table.columns[1:]], ((row[0].replace("none", "softmax"), *row[1:]) for row in table.rows()))
    if run_file:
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
    rows = commands.predict(**locals())
    if not output:
        unused = [name for name in ("invasive", "note") if not rows[name].count()]
        flags = rows["invasive"].replace_strict({True: "INVASIVE"}, default="")
        shown = rows.with_columns(flags).drop("species_id", *unused)
        print_table(shown.columns, shown.iter_rows())

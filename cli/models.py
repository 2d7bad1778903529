"""The commands that train and score models."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import divshift
from divshift import commands
from divshift.cli.options import Frozen, Invasive, Overrides, RecipeOption, ReleaseOption, RunOption, StoreOption
from divshift.cli.results import show_distances, show_figures, show_leaderboards, show_model, show_study
from divshift.errors import InputError


class Challenge(StrEnum):
    GEOLIFECLEF = "geolifeclef"
    PLANTCLEF = "plantclef"


def train(
    partition: Annotated[str, Argument(help="Such as random or US-CA.", metavar="PARTITION")],
    store: StoreOption,
    frozen: Frozen = False,
    recipe: RecipeOption = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Train one model, and score it on its own partition's test photos."""
    measured = commands.train(partition, store, frozen, recipe, release, overrides or ())
    if commands.leads():
        show_model(measured)


def study(
    store: StoreOption,
    biases: Annotated[list[str] | None, Argument(help="All of them if none is named.", metavar="[BIAS]...")] = None,
    frozen: Frozen = False,
    labels_only: Annotated[bool, Option("--labels-only", help="Give sizes and JSDs, which need no photos.")] = False,
    recipe: RecipeOption = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Train and evaluate each pair of some biases, and give the JSDs and verdicts."""
    measured = commands.study(store, biases or (), frozen, labels_only, recipe, release, overrides or ())
    if commands.leads():
        show = show_distances if labels_only else show_study
        show(measured)


def report(
    store: StoreOption,
    recipe: Annotated[str | None, Option(help="Part of a recipe's name. By default, the most studied.")] = None,
    output: Annotated[Path | None, Option(help="Also copy the page to this file.")] = None,
    release: ReleaseOption = None,
) -> None:
    """Write the report, its tables as CSV and LaTeX, and the photo credits."""
    page = commands.report(store, recipe, output, release)
    print(f"The report is {output or page}")
    print(f"Its tables are in {page.parent / 'tables'}")
    print(
        f"The dataset card, Croissant metadata and photo credits are in {divshift.open(store, release).release.folder}"
    )


def score(
    predictions: Annotated[str, Argument(help="Predictions, a submission or a run file.", metavar="FILE")],
    store: Annotated[str | None, Option("--store", metavar="STORE", envvar="DIVSHIFT_STORE")] = None,
    train: Annotated[str | None, Option(help="The partition that the model trained on.", metavar="PARTITION")] = None,
    name: Annotated[str | None, Option(help="Its name in results. By default, the file's.")] = None,
    replace: Annotated[bool, Option("--replace", help="Remove other results of this name and --train.")] = False,
    task: Annotated[Challenge | None, Option(help="Validate and score a challenge's file instead.")] = None,
    truth: Annotated[str | None, Option(help="The challenge's answers.", metavar="FILE")] = None,
    partition: Annotated[str | None, Option(help="Or take the answers from this partition's test split.")] = None,
    classes: Annotated[str | None, Option(help="PlantCLEF's training classes.", metavar="FILE")] = None,
    invasive: Invasive = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Score your own model's predictions."""
    if (not task and not (store and train)) or (partition and not store):
        raise InputError("Give --store and --train, or --task with --truth, or --task with --store and --partition.")
    if task is Challenge.GEOLIFECLEF:
        show_figures(predictions, commands.score_geolifeclef(predictions, truth, store, partition, release))
    elif task is Challenge.PLANTCLEF:
        figures = commands.score_plantclef(predictions, truth, store, partition, release, classes, invasive)
        show_figures(predictions, figures)
    elif store and train:
        show_study(commands.score(predictions, store, train, name, replace, release, overrides or ()))


def compare(
    store: StoreOption,
    train: Annotated[str | None, Option(help="Only models that trained on this.", metavar="PARTITION")] = None,
    test: Annotated[str | None, Option(help="Only as tested on this.", metavar="PARTITION")] = None,
    output: Annotated[Path | None, Option(help="Also write CSV, with every interval.")] = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Rank every recipe, remedy and scored file on the same test photos."""
    show_leaderboards(commands.compare(store, train, test, release, overrides or (), output))


def export_model(folder: Annotated[str, Argument(metavar="FOLDER")], store: StoreOption, run: RunOption) -> None:
    """Write a run as a whole model that timm loads, with its class names."""
    name = f"local-dir:{commands.export_model(folder, store, run)}"
    print(f"Load it with timm.create_model({name!r}, pretrained=True)")

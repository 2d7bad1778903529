"""The commands that train and score models."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import divshift
from divshift.cli.options import Frozen, Overrides, RecipeOption, ReleaseOption, StoreOption
from divshift.errors import InputError

if TYPE_CHECKING:
    from divshift.benchmark import Benchmark
    from divshift.config import Config


def train(
    partition: Annotated[str, Argument(help="Such as random or US-CA.", metavar="PARTITION")],
    store: StoreOption,
    frozen: Frozen = False,
    recipe: RecipeOption = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Train one model, and score it on its own partition's test photos."""
    from divshift.cli.results import show_model
    from divshift.stats.results import Experiment
    from divshift.stats.study import Study

    benchmark, config = open_with_recipe(store, release, overrides, frozen, recipe)
    experiment = Experiment("in_domain", partition, partition, config.training.seed)
    if shortfall := Study(benchmark, config, None).pair(experiment).shortfall:
        raise InputError(f"{store}: {partition} is too small: {shortfall}. Choose another, or lower study.min_*.")
    from divshift.training.trainer import Trainer

    results = Study(benchmark, config, Trainer(benchmark.release, config)).run([experiment])
    if results["run"][0] is None:  # Some photos could not be had.
        raise InputError(f"{store}: {partition} is too small: {results['note'][0]}. Choose another partition.")
    if _leads():
        show_model(benchmark, results)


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
    from divshift.cli.results import show_distances, show_study
    from divshift.stats.study import Study, plan_study

    benchmark, config = open_with_recipe(store, release, overrides, frozen, recipe)
    if labels_only:
        experiments = [each for each in plan_study(config, biases or ()) if each.seed == config.training.seed]
        results = Study(benchmark, config, None).run(experiments)
    else:
        experiments = list(plan_study(config, biases or (), config.remedies))
        from divshift.training.trainer import Trainer

        results = Study(benchmark, config, Trainer(benchmark.release, config)).run(experiments)
    if _leads():
        from divshift.report.page import write_report

        if labels_only:
            show_distances(results)
        else:
            show_study(benchmark, results)
        print(f"\nThe report is {write_report(benchmark, next(iter(results['recipe']), None))}")


def report(
    store: StoreOption,
    recipe: Annotated[str | None, Option(help="Part of a recipe's name. By default, the most studied.")] = None,
    output: Annotated[Path | None, Option(help="Also copy the page to this file.")] = None,
    release: ReleaseOption = None,
) -> None:
    """Write the report, its tables as CSV and LaTeX, and the photo credits."""
    from divshift import files
    from divshift.report.card import describe, write_credits
    from divshift.report.page import write_report

    benchmark = divshift.open(store, release)
    page = write_report(benchmark, recipe)
    write_credits(describe(benchmark.release))
    if output:
        files.write_bytes(files.locate(output), page.read_bytes())
    print(f"The report is {output or page}")
    print(f"Its tables are in {page.parent / 'tables'}")
    print(f"The dataset card, Croissant metadata and photo credits are in {benchmark.release.folder}")


def open_with_recipe(
    store: str, release: str | None, overrides: list[str] | None, frozen: bool, recipe: str | None
) -> tuple["Benchmark", "Config"]:
    benchmark = divshift.open(store, release)
    return benchmark, benchmark.release.config([*(overrides or ()), *["training.frozen=true"] * frozen], recipe)


def _leads() -> bool:
    """Under torchrun, one rank speaks for all."""
    return os.environ.get("RANK", "0") == "0"

"""The commands that train and score models."""

import os
from typing import Annotated

from typer import Argument

import divshift
from divshift.cli.options import Frozen, Overrides, RecipeOption, ReleaseOption, StoreOption
from divshift.errors import InputError


def train(
    partition: Annotated[str, Argument(help="Such as random or US-CA.", metavar="PARTITION")],
    store: StoreOption,
    frozen: Frozen = False,
    recipe: RecipeOption = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Train one model, and score it on its own partition's test photos."""
    from divshift.cli.results import show_results
    from divshift.stats.study import Experiment, Study

    benchmark = divshift.open(store, release)
    config = benchmark.release.config([*(overrides or ()), *["training.frozen=true"] * frozen], recipe)
    experiment = Experiment("in_domain", partition, partition, config.training.seed)
    if shortfall := Study(benchmark, config, None).pair(experiment).shortfall:
        raise InputError(f"{store}: {partition} is too small: {shortfall}. Choose another, or lower study.min_*.")
    from divshift.training.trainer import Trainer

    results = Study(benchmark, config, Trainer(benchmark.release, config)).run([experiment])
    if _leads():
        show_results(results)


def study(
    store: StoreOption,
    biases: Annotated[list[str] | None, Argument(help="All of them if none is named.", metavar="[BIAS]...")] = None,
    frozen: Frozen = False,
    recipe: RecipeOption = None,
    release: ReleaseOption = None,
    overrides: Overrides = None,
) -> None:
    """Train and evaluate each pair of some biases, and give the JSDs and verdicts."""
    from divshift.cli.results import show_results
    from divshift.stats.study import Study, plan_study

    benchmark = divshift.open(store, release)
    config = benchmark.release.config([*(overrides or ()), *["training.frozen=true"] * frozen], recipe)
    experiments = list(plan_study(config, biases or ()))
    from divshift.training.trainer import Trainer

    results = Study(benchmark, config, Trainer(benchmark.release, config)).run(experiments)
    if _leads():
        show_results(results)


def _leads() -> bool:
    """Under torchrun, one rank speaks for all."""
    return os.environ.get("RANK", "0") == "0"

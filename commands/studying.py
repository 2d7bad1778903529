"""The commands that train and score models, and report on them."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import polars as pl
from upath import UPath

import divshift
from divshift.benchmark import Benchmark
from divshift.config import Config
from divshift.errors import InputError
from divshift.io import files
from divshift.io.files import Place
from divshift.report.findings import Finding, findings
from divshift.report.studied import Studied
from divshift.stats.given_predictions import Predictions
from divshift.stats.own_model import score_predictions
from divshift.stats.remedies.registry import chosen_remedies
from divshift.stats.results import Experiment
from divshift.stats.study import Study, plan_study
from divshift.store import Store
from divshift.store.jobs import job


@dataclass(frozen=True)
class Measured:
    """The rows that a command added to `results`, and what can be said of them."""

    results: pl.DataFrame
    studied: Studied
    report: UPath | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return list(findings(self.studied))


def train(
    partition: str,
    store: Place,
    frozen: bool = False,
    recipe: str | None = None,
    release: str | None = None,
    overrides: Sequence[str] = (),
) -> Measured:
    """Train one model, and score it on its own partition's test photos."""
    with as_a_job(store, "train"):
        benchmark, config = open_with_recipe(store, release, overrides, frozen, recipe)
        experiment = Experiment("in_domain", partition, partition, config.training.seed)
        # The labels may show that it is too small before PyTorch is even loaded.
        shortfall = Study(benchmark, config, None).pair(experiment).shortfall
        if not shortfall:
            results = _with_a_trainer(benchmark, config).run([experiment])
            if results["run"][0]:
                return Measured(results, Studied(benchmark, results))
            shortfall = results["note"][0]
        raise InputError(f"{store}: {partition} is too small: {shortfall}. Choose another, or lower study.min_*.")


def study(
    store: Place,
    biases: Sequence[str] = (),
    frozen: bool = False,
    labels_only: bool = False,
    recipe: str | None = None,
    release: str | None = None,
    overrides: Sequence[str] = (),
) -> Measured:
    """Train and score each pair of some biases, or of all, and write the report."""
    from divshift.report.page import write_report

    with as_a_job(store, "study"):
        benchmark, config = open_with_recipe(store, release, overrides, frozen, recipe)
        if labels_only:
            experiments = [each for each in plan_study(config, biases) if each.seed == config.training.seed]
            results = Study(benchmark, config, None).run(experiments)
        else:
            remedies = chosen_remedies(config.study, config.training, not benchmark.release.is_shared)
            experiments = list(plan_study(config, biases, remedies))
            results = _with_a_trainer(benchmark, config).run(experiments)
        studied = Studied(benchmark, results)
        return Measured(results, studied, write_report(benchmark, studied.recipe) if leads() else None)


def score(
    predictions: Place,
    store: Place,
    train: str,
    name: str | None = None,
    replace: bool = False,
    release: str | None = None,
    overrides: Sequence[str] = (),
) -> Measured:
    """Score the predictions of a model that trained elsewhere on the partition `train`."""
    with as_a_job(store, "score"):
        benchmark, config = open_with_recipe(store, release, overrides)
        results, remarks = score_predictions(Predictions.of(predictions), train, benchmark, config, name, replace)
        return Measured(results, Studied(benchmark, results), remarks=remarks)


def report(store: Place, recipe: str | None = None, output: Place | None = None, release: str | None = None) -> UPath:
    """Write the report, the dataset card and the photo credits. Returns the page, of which `output` gets a copy."""
    from divshift.report.card import write_card, write_credits
    from divshift.report.page import write_report

    benchmark = divshift.open(store, release)
    page = write_report(benchmark, recipe)
    write_credits(write_card(benchmark.release))
    if output:
        files.write_bytes(files.locate(output), page.read_bytes())
    return page


def open_with_recipe(
    store: Place, release: str | None, overrides: Sequence[str], frozen: bool = False, recipe: str | None = None
) -> tuple[Benchmark, Config]:
    benchmark = divshift.open(store, release)
    if frozen:
        overrides = [*overrides, "training.frozen=true"]
    return benchmark, benchmark.release.config(overrides, recipe)


def as_a_job(store: Place, command: str) -> AbstractContextManager[object]:
    return job(Store(store), command) if leads() else nullcontext()


def leads() -> bool:
    """Under torchrun, one rank speaks for all."""
    return os.environ.get("RANK", "0") == "0"


def _with_a_trainer(benchmark: Benchmark, config: Config) -> Study:
    from divshift.training.trainer import Trainer

    return Study(benchmark, config, Trainer(benchmark.release, config))

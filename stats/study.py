"""Goes through the pairs of some biases, gets predictions for each, and stores the results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import polars as pl

from divshift import files
from divshift.benchmark import Benchmark
from divshift.config import Config
from divshift.errors import InputError, suggest
from divshift.partitions import (
    FETCHED,
    STILL_FETCHABLE,
    TEST,
    TRAIN,
    VALIDATION,
    Partitions,
    as_places,
    require_fetched,
)
from divshift.schemas import GROUP_RESULTS, RESULTS
from divshift.stats.metrics import Row
from divshift.stats.mix_correction import correct_for_mix, fit_temperature, softened
from divshift.stats.pair import Pair
from divshift.stats.place_prior import PlacePrior

PLAIN = "none"
LABELS_ONLY = "labels only"
OPEN_SET = "open_set"


@dataclass(frozen=True)
class Task:
    """What a model is to learn from."""

    title: str
    photos: pl.DataFrame
    seed: int
    balanced: bool = False


class Predictor(Protocol):
    recipe: str
    needs_photos: bool

    def predict(self, task: Task, photos: pl.DataFrame) -> tuple[str, pl.DataFrame]:
        """The name of the run, and its `classes` and `scores` for each `photo_id`."""


@dataclass(frozen=True)
class Experiment:
    bias: str
    train: str
    test: str
    seed: int
    remedy: str = PLAIN
    same_test_set: bool = False


def plan_study(config: Config, biases: Sequence[str], remedies: Sequence[str] = ()) -> Iterator[Experiment]:
    """Every pair of these biases, or of all, under every seed and remedy."""
    if unknown := [name for name in biases if name not in config.biases]:
        raise InputError(f"There is no bias {unknown[0]}. {suggest(unknown[0], config.biases)}")
    for name in biases or config.biases:
        same_test_set = config.biases[name].reference == "same_test_set"
        for train, test in config.biases[name].pairs:
            for seed in range(config.training.seed, config.training.seed + config.study.seeds):
                for remedy in (PLAIN, *([] if same_test_set or train == test else remedies)):
                    yield Experiment(name, train, test, seed, remedy, same_test_set)


class Study:
    def __init__(
        self, benchmark: Benchmark, config: Config, predictor: Predictor | None, of_places: Predictor | None = None
    ) -> None:
        """With no predictor, the study gives only what the labels can say. `of_places` is for the prior."""
        self.of_places = of_places
        self.benchmark, self.config, self.predictor = benchmark, config, predictor
        self.partitions = Partitions(benchmark, config)
        self.names = self.partitions.label_names()

    def run(self, experiments: Sequence[Experiment]) -> pl.DataFrame:
        if self.predictor and self.predictor.needs_photos:
            for name in dict.fromkeys(name for each in experiments for name in (each.train, each.test)):
                require_fetched(self.partitions.photos(name), name, self.benchmark)
        return pl.concat([pl.DataFrame(schema=RESULTS), *map(self._conduct, experiments)])

    def pair(self, experiment: Experiment) -> Pair:
        home, away = self._usable(experiment.train), self._usable(experiment.test)
        learnt = home.filter(~TEST)
        if experiment.remedy == "joint":
            learnt = pl.concat([learnt, away.filter(~TEST)]).unique("photo_id", keep="first").sort("photo_id")
        elif experiment.remedy == "size_matched":
            learnt = _cut_to(learnt, len(away.filter(TRAIN)), experiment.seed)
        reference = away if experiment.same_test_set else home
        return Pair(learnt, reference, away, self.config.study, shifts=experiment.train != experiment.test)

    def _usable(self, name: str) -> pl.DataFrame:
        """A partition's photos, less those that nobody can have."""
        photos = self.partitions.photos(name)
        return photos.filter(FETCHED | STILL_FETCHABLE) if self.predictor else photos

    def _conduct(self, experiment: Experiment) -> pl.DataFrame:
        pair, run, groups = self.pair(experiment), None, pl.DataFrame(schema=GROUP_RESULTS)
        if self.predictor is None:
            rows = [pair.facts]
        elif pair.shortfall:
            rows = pair.unscored_rows()
        else:
            run, home, away = self._predict(experiment, pair, self.predictor)
            rows, groups = pair.score(home, away, self.names)
            rows += pair.challenge_rows(home, away) if self.config.training.of_places else []
        unavailable = len(self.partitions.photos(experiment.test).filter(TEST)) - len(pair.away_partition.filter(TEST))
        return self.store(experiment, run, [row | {"unavailable": unavailable} for row in rows], groups)

    def _predict(
        self, experiment: Experiment, pair: Pair, predictor: Predictor
    ) -> tuple[str, pl.DataFrame, pl.DataFrame]:
        title = {
            "joint": f"{experiment.train} and {experiment.test}",
            "size_matched": f"{experiment.train}, {len(pair.trained):,} photos",
            "class_balanced": f"{experiment.train}, balanced",
        }.get(experiment.remedy, experiment.train)
        task = Task(title, pair.learnt, experiment.seed, balanced=experiment.remedy == "class_balanced")
        run, away = predictor.predict(task, pair.away)
        reference = task
        if experiment.same_test_set:
            reference = Task(experiment.test, pair.away_partition.filter(~TEST), experiment.seed)
        _, home = predictor.predict(reference, pair.home)
        if experiment.remedy in ("mix_corrected", "place_prior"):
            validation = pair.known(pair.learnt.filter(VALIDATION))
            held_out = predictor.predict(task, validation)[1]
            temperature = fit_temperature(validation, held_out)
        if experiment.remedy == "mix_corrected":
            home, away = (correct_for_mix(side, pair.trained, temperature) for side in (home, away))
        if experiment.remedy == "place_prior":
            assert self.of_places
            prior, at = fit_prior(self.of_places, task, validation, softened(held_out, temperature))
            sides = ((pair.home, home), (pair.away, away))
            home, away = (prior.apply(softened(side, temperature), at(photos, side)) for photos, side in sides)
        return run, home, away

    def store(self, experiment: Experiment, run: str | None, rows: list[Row], groups: pl.DataFrame) -> pl.DataFrame:
        """Each experiment has its own file, so that doing it again replaces its rows."""
        release, recipe = self.benchmark.release, self.predictor.recipe if self.predictor else LABELS_ONLY
        key = {name: getattr(experiment, name) for name in ("seed", "remedy", "bias", "train", "test")}
        key |= {"release": release.name, "recipe": recipe}
        constants = {name: pl.lit(value, RESULTS[name]) for name, value in (key | {"run": run}).items()}
        results = pl.DataFrame(rows, RESULTS).with_columns(**constants)
        groups = groups.with_columns(**constants).select(list(GROUP_RESULTS))
        for table, frame in (("group_results", groups), ("results", results)):
            files.write_parquet(release.store.root / table / release.name / f"{files.digest(key)}.parquet", frame)
        return results


def fit_prior(
    of_places: Predictor, task: Task, validation: pl.DataFrame, held_out: pl.DataFrame
) -> tuple[PlacePrior, Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]]:
    """Also gives a function that lines up the place model's predictions with those for some photos."""
    places = Task(task.title, as_places(task.photos), task.seed)

    def at(photos: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
        found = of_places.predict(places, as_places(photos))[1].rename({"photo_id": "observation"})
        owners = predictions.select("photo_id").join(photos, on="photo_id", maintain_order="left")
        return owners.select("observation").join(found, on="observation", maintain_order="left")

    return PlacePrior.fit(places.photos.filter(TRAIN), validation, held_out, at(validation, held_out)), at


def _cut_to(learnt: pl.DataFrame, photos: int, seed: int) -> pl.DataFrame:
    """Keep that many training photos, as whole outings in a seeded order, and all for validation."""
    train = learnt.filter(TRAIN)
    outings, index = np.unique(train["outing"].to_numpy(), return_inverse=True)
    order = np.argsort(np.random.default_rng(seed).permutation(len(outings))[index], kind="stable")
    return pl.concat([train[order[:photos]], learnt.filter(VALIDATION)]).sort("photo_id")

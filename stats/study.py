"""Goes through the pairs of some biases, gets predictions for each, and stores the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import cast

import numpy as np
import polars as pl

from divshift.config import Config
from divshift.errors import InputError, suggest
from divshift.query.database import Database
from divshift.query.partitions import FETCHED, STILL_FETCHABLE, TEST, Partitions, require_fetched
from divshift.stats.metrics import Row, rank_of_truth
from divshift.stats.pair import Pair, Ranked
from divshift.stats.remedies.registry import REMEDIES
from divshift.stats.remedies.remedy import PLAIN, Fitted, Remedy
from divshift.stats.results import PLAIN_AGAIN, Experiment, ResultsName, ranks_of, store_results
from divshift.stats.task import Model, Predictor, Task
from divshift.stats.twins import Twins, Unseen
from divshift.store.schemas import RESULTS

OPEN_SET = "open_set"


def plan_study(config: Config, biases: Sequence[str], remedies: Sequence[str] = ()) -> Iterator[Experiment]:
    """List every pair of these biases, or of all, under every seed and remedy."""
    if unknown := [name for name in biases if name not in config.biases]:
        raise InputError(f"There is no bias {unknown[0]}. {suggest(unknown[0], config.biases)}")
    for name in dict.fromkeys(biases) or config.biases:
        reference = config.biases[name].reference
        for train, test in dict.fromkeys(config.biases[name].pairs):
            takes_remedies = reference == "same_model" and train != test
            tried = [PLAIN, *remedies] if takes_remedies else [PLAIN]
            for seed in range(config.training.seed, config.training.seed + config.study.seeds):
                for remedy in tried:
                    yield Experiment(name, train, test, seed, remedy, reference)


@dataclass(frozen=True)
class Tested:
    """A model's predictions on both sides of a pair."""

    run: str
    predictions: tuple[pl.DataFrame, pl.DataFrame]
    ranked: Ranked
    adjusted: bool


class Study:
    def __init__(self, database: Database, config: Config, predictor: Predictor | None) -> None:
        """With no predictor, the study gives only what the labels can say."""
        self.database = database
        self.config = config
        self.predictor = predictor
        needs_photos = predictor is None or predictor.needs_photos
        self.partitions = Partitions(database, config, needs_photos)
        by_bytes = predictor is not None and not config.training.of_places
        self.twins = Twins(database, config.study, config.photos.size, by_bytes)
        self.names = self.partitions.label_names()
        # A bias's pairs share their in-domain side, and a pair's remedies follow its plain model.
        self._test_set = lru_cache(maxsize=3)(self._find_test_set)
        self._plain_pair = lru_cache(maxsize=1)(self._make_plain_pair)
        self._tested = lru_cache(maxsize=2)(self._test)

    def run(self, experiments: Sequence[Experiment], name: ResultsName | None = None) -> pl.DataFrame:
        if self.predictor and self.predictor.needs_photos:
            for partition in dict.fromkeys(side for each in experiments for side in (each.train, each.test)):
                require_fetched(self.partitions.photos(partition), partition, self.database)
        name = name or ResultsName.of(self.database, self.config, self.predictor)
        return pl.concat([pl.DataFrame(schema=RESULTS), *(self._conduct(each, name) for each in experiments)])

    def pair(self, experiment: Experiment) -> Pair:
        """Give the experiment's pair as the plain model has it."""
        return self._plain_pair(replace(experiment, seed=0, remedy=PLAIN))

    def usable(self, name: str) -> pl.DataFrame:
        """Give a partition's photos, less those that nobody can have."""
        photos = self.partitions.photos(name)
        return photos.filter(FETCHED | STILL_FETCHABLE) if self.predictor else photos

    def _find_test_set(self, name: str, learnt_from: tuple[str, ...]) -> Unseen:
        learnt = pl.concat(self.usable(each).filter(~TEST) for each in learnt_from)
        return self.twins.unseen(self.usable(name).filter(TEST), learnt)

    def _make_plain_pair(self, experiment: Experiment) -> Pair:
        train = experiment.train
        test = experiment.test
        two_models = experiment.reference == "same_test_set"
        shifted = self._test_set(test, (train, test) if two_models else (train,))
        in_domain = shifted if two_models else self._test_set(train, (train,))
        pairs = self._count_pairs(experiment.bias) if train != test else 0
        learnt = self.usable(train).filter(~TEST)
        return Pair(learnt, in_domain, shifted, self.usable(test), self.config.study, pairs, two_models)

    def _count_pairs(self, bias: str) -> int:
        """Count the pairs of a bias that could be measured. Any of them might have stood out by chance."""
        sizes = self.database.manifest["partitions"]
        study = self.config.study
        pairs = {(train, test) for train, test in self.config.biases[bias].pairs if train != test}
        large = [
            sizes.get(train, 0) >= study.min_train_photos and sizes.get(test, 0) >= study.min_test_photos
            for train, test in pairs
        ]
        return max(sum(large), 1)

    def _unlabelled(self, name: str, most: int) -> pl.DataFrame:
        """Sample a partition's unlabelled photos, less any with the bytes of another, which could be a test photo."""
        photos = self.partitions.unlabelled(name).join(self.twins.copies, on="photo_id", how="anti").sort("photo_id")
        drawn = np.random.default_rng(0).permutation(len(photos))[:most]
        return photos[np.sort(drawn)]

    def _remedy(self, experiment: Experiment) -> Remedy:
        return REMEDIES.get(experiment.remedy, Remedy()).under(self.config)

    def _prepare(self, experiment: Experiment) -> tuple[Pair, Task]:
        pair = self.pair(experiment)
        plain = Task(experiment.train, pair.learnt, experiment.seed)
        remedy = self._remedy(experiment)
        task = remedy.task(plain, experiment.test, pair.shifted_partition)
        if remedy.uses_unlabelled:
            task = replace(task, unlabelled=self._unlabelled(experiment.test, len(pair.trained)))
        task = replace(task, loss=remedy.loss(task))
        if task.photos is not pair.learnt:  # Other training photos have other twins.
            sides = (self.usable(name).filter(TEST) for name in (experiment.train, experiment.test))
            in_domain, shifted = (self.twins.unseen(side, task.photos) for side in sides)
            pair = replace(pair, learnt=task.photos, in_domain=in_domain, shifted=shifted)
        return pair, task

    def _conduct(self, experiment: Experiment, name: ResultsName) -> pl.DataFrame:
        pair, task = self._prepare(experiment)
        run = None
        groups = None
        ranks = None
        if self.predictor is None:
            rows = [pair.facts]
        elif pair.shortfall:
            rows = pair.unscored_rows()
        else:
            tested = self._tested(experiment) if experiment.remedy == PLAIN else self._predict(experiment, pair, task)
            rows, groups = self._score(experiment, pair, tested, self.predictor.guesses)
            run = tested.run
            ranks = ranks_of(tested.ranked, tested.predictions)
        wanted = len(self.partitions.photos(experiment.test).filter(TEST))
        unavailable = {"unavailable": wanted - len(pair.shifted_partition.filter(TEST))}
        rows = [row | unavailable for row in rows]
        return store_results(self.database.release, name, experiment, run, rows, groups, ranks)

    def _score(
        self, experiment: Experiment, pair: Pair, tested: Tested, guesses: int
    ) -> tuple[list[Row], pl.DataFrame]:
        is_plain = experiment.remedy == PLAIN
        classes = len(pair.classes)
        judged = self.config.training.judged_top(classes)
        top = [k for k in sorted({1, judged, *self.config.study.top}) if min(k, classes) <= guesses]
        rows, groups = pair.score(tested.ranked, top, self.names)
        gains: dict[str, Row] = {}
        if not is_plain and not self.pair(experiment).shortfall:
            plain = self._tested(replace(experiment, remedy=PLAIN))
            if tested.adjusted or tested.run != plain.run:
                gains = pair.gains(tested.ranked, plain.ranked, top, len(REMEDIES))
            else:
                rows = [row | {"note": PLAIN_AGAIN} for row in rows]
        for row in rows:
            row["headline"] = (row["metric"], row["comparison"]) == (f"top{judged}_obs", "matched")
            row |= gains.get(row["metric"], {})
        if self.config.training.of_places:
            rows += pair.challenge_rows(*tested.predictions)
        return rows, groups

    def _test(self, experiment: Experiment) -> Tested:
        return self._predict(experiment, *self._prepare(experiment))

    def _predict(self, experiment: Experiment, pair: Pair, task: Task) -> Tested:
        assert self.predictor
        run, shifted = self.predictor.predict(task, pair.shifted.photos)
        reference = task
        if pair.two_models:
            reference = Task(experiment.test, pair.shifted_partition.filter(~TEST), experiment.seed)
        _, in_domain = self.predictor.predict(reference, pair.in_domain.photos)
        fitted = Fitted(cast(Model, self.predictor), task)  # No remedy is planned for a file of predictions.
        if adjust := self._remedy(experiment).adjustment(fitted):
            in_domain, shifted = map(adjust, pair.sides, (in_domain, shifted))
        ranked = rank_of_truth(pair.in_domain.photos, in_domain), rank_of_truth(pair.shifted.photos, shifted)
        return Tested(run, (in_domain, shifted), ranked, adjusted=adjust is not None)

"""Controls and remedies: what each trains on, and how it adjusts a model's predictions."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from divshift.partitions import TEST, TRAIN, VALIDATION
from divshift.stats.calibration import fit_temperature, softened
from divshift.stats.mix_correction import MixCorrection
from divshift.stats.place_prior import fit_prior
from divshift.stats.task import Predictor, Task

PLAIN = "none"

Adjustment = Callable[[pl.DataFrame, pl.DataFrame], pl.DataFrame]  # From photos and their predictions to new ones.


@dataclass(frozen=True)
class Fitted:
    """A trained model."""

    predictor: Predictor
    task: Task

    def held_out(self) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The validation photos of species that it knows, and its predictions for them."""
        known = pl.col("label").is_in(self.task.photos.filter(TRAIN)["label"].unique().implode())
        validation = self.task.photos.filter(VALIDATION, known)
        return validation, self.predictor.predict(self.task, validation)[1]


class Remedy:
    """The plain model. Each remedy overrides what it changes."""

    name = PLAIN
    label = "the plain model"
    is_control = False

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        """`photos` are those of the `shifted` partition."""
        return plain

    def adjustment(self, fitted: Fitted) -> Adjustment | None:
        return None


class SizeMatched(Remedy):
    name = "size_matched"
    label = "training on no more photos than the shifted side has"
    is_control = True

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        """Whole outings in a seeded order, and all the validation photos."""
        train, wanted = plain.photos.filter(TRAIN), len(photos.filter(TRAIN))
        if len(train) <= wanted:
            return plain
        outings, index = np.unique(train["outing"].to_numpy(), return_inverse=True)
        order = np.argsort(np.random.default_rng(plain.seed).permutation(len(outings))[index], kind="stable")
        kept = pl.concat([train[order[:wanted]], plain.photos.filter(VALIDATION)]).sort("photo_id")
        return replace(plain, title=f"{plain.title}, {wanted:,} photos", photos=kept)


class Joint(Remedy):
    name = "joint"
    label = "training on both partitions"

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        both = pl.concat([plain.photos, photos.filter(~TEST)]).unique("photo_id", keep="first").sort("photo_id")
        return replace(plain, title=f"{plain.title} and {shifted}", photos=both)


class ClassBalanced(Remedy):
    name = "class_balanced"
    label = "class-balanced sampling"

    def task(self, plain: Task, shifted: str, photos: pl.DataFrame) -> Task:
        return replace(plain, title=f"{plain.title}, balanced", balanced=True)


class MixCorrected(Remedy):
    name = "mix_corrected"
    label = "correcting the scores for the new species mix"

    def adjustment(self, fitted: Fitted) -> Adjustment:
        correction = MixCorrection(fitted.task.photos.filter(TRAIN)["label"], *fitted.held_out())
        return lambda photos, predictions: correction.apply(predictions)


class WithPlacePrior(Remedy):
    name = "place_prior"
    label = "a prior from place and climate"

    def adjustment(self, fitted: Fitted) -> Adjustment:
        validation, held_out = fitted.held_out()
        temperature = fit_temperature(validation, held_out)
        prior, at = fit_prior(fitted.predictor.of_places, fitted.task, validation, softened(held_out, temperature))
        return lambda photos, predictions: prior.apply(softened(predictions, temperature), at(photos, predictions))


REMEDIES = {each.name: each for each in (SizeMatched(), Joint(), ClassBalanced(), MixCorrected(), WithPlacePrior())}

"""Synthetic test photos and predictions, with a shift that is known."""

import numpy as np
import polars as pl
from scipy.special import ndtr, ndtri, softmax

from divshift.config import StudyConfig
from divshift.config_file import read_preset
from divshift.stats.calibration import matrix
from divshift.stats.whole_scores import WholeScores

STUDY = StudyConfig(**read_preset("nawc")["study"])


def long_tail(species):
    mix = 1 / (np.arange(species) + 3.0)
    return mix / mix.sum()


def ranked_photos(random, outings, mix, accuracy, skill=0.0):
    """Photos come in outings, whose photos share an observer, a place, often a species, and their luck."""
    outing = np.repeat(np.arange(outings), random.geometric(0.4, outings))
    count, observers = len(outing), outings // 3 + 1
    observer = random.choice(observers, outings, p=long_tail(observers))[outing]
    own, shared = random.choice(len(mix), count, p=mix), random.choice(len(mix), outings, p=mix)[outing]
    label = np.where(random.random(count) < 0.6, shared, own)
    luck = np.where(random.random(count) < 0.6, random.random(outings)[outing], random.random(count))
    luck = ndtr(ndtri(luck) * (1 - skill) ** 0.5 + random.normal(size=observers)[observer] * skill**0.5)
    return pl.DataFrame(
        {
            "photo_id": random.integers(0, 1 << 60, count),
            "label": label,
            "observer_id": random.integers(0, 1 << 40, observers)[observer],
            "outing": random.integers(0, 1 << 60, outings)[outing],
            "land_use": random.choice(4, outings, p=[0.5, 0.3, 0.15, 0.05])[outing].astype(str),
            "ecoregion": random.choice(6, outings)[outing].astype(str),
            "rank": np.ceil(np.log(1 - luck) / np.log(1 - accuracy[label])).astype(int).clip(1),
            "answered": True,
        }
    )


def with_chance_hits(random, photos, accuracy, skill=0.0, luck=0.0):
    """Real photos with made-up hits. `skill` is the observer's share of the variance, and `luck` the outing's."""

    def effect(key):
        units = photos.select(key.rank("dense")).to_series().to_numpy()
        return random.normal(size=units.max() + 1)[units]

    draw = skill**0.5 * effect(pl.coalesce("observer_id", "outing")) + luck**0.5 * effect(pl.col("outing"))
    draw += (1 - skill - luck) ** 0.5 * random.normal(size=len(photos))
    return photos.with_columns(rank=pl.Series(np.where(ndtr(draw) < accuracy, 1, 2)), answered=True)


def training_labels(mix, photos=30_000):
    return pl.DataFrame({"label": np.repeat(np.arange(len(mix)), np.ceil(mix * photos).astype(int))})


def classified(random, photos, mix, training_mix, signal):
    """A calibrated classifier of noisy features, which expects the mix that it trained on."""
    label = random.choice(len(mix), photos, p=mix)
    features = random.normal(size=(photos, len(mix))) + signal * np.eye(len(mix))[label]
    scores = softmax(signal * features + np.log(training_mix), axis=1)
    order = np.argsort(-scores, axis=1)
    ids = np.arange(photos)
    predictions = pl.DataFrame({"photo_id": ids, "classes": order, "scores": np.take_along_axis(scores, order, 1)})
    truth = pl.DataFrame({"photo_id": ids, "label": label, "outing": ids, "observer_id": ids})
    truth = truth.with_columns(land_use=pl.lit("1"), ecoregion=pl.lit("1"))
    return truth, predictions.with_columns(pl.col("classes", "scores").arr.to_list())


def as_whole(predictions):
    """Those of `classified`, which list every class."""
    classes = matrix(predictions["classes"])
    scores = np.take_along_axis(matrix(predictions["scores"]), classes.argsort(axis=1), axis=1)
    return WholeScores(predictions["photo_id"].to_numpy(), np.sort(classes[0]), scores, classes.shape[1])

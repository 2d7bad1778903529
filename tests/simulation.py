"""Synthetic test photos and predictions, with a shift that is known."""

import numpy as np
import polars as pl
from scipy.special import softmax

from divshift.config import Study
from divshift.config_file import read_preset

STUDY = Study(**read_preset("nawc")["study"])


def long_tail(species):
    mix = 1 / (np.arange(species) + 3.0)
    return mix / mix.sum()


def ranked_photos(random, outings, mix, accuracy):
    """Photos come in outings, whose photos share a place, often a species, and their luck."""
    outing = np.repeat(np.arange(outings), random.geometric(0.4, outings))
    count = len(outing)
    own, shared = random.choice(len(mix), count, p=mix), random.choice(len(mix), outings, p=mix)[outing]
    label = np.where(random.random(count) < 0.6, shared, own)
    luck = np.where(random.random(count) < 0.6, random.random(outings)[outing], random.random(count))
    return pl.DataFrame(
        {
            "label": label,
            "outing": random.integers(0, 1 << 60, outings)[outing],
            "land_use": random.choice(4, outings, p=[0.5, 0.3, 0.15, 0.05])[outing].astype(str),
            "ecoregion": random.choice(6, outings)[outing].astype(str),
            "rank": np.ceil(np.log(1 - luck) / np.log(1 - accuracy[label])).astype(int).clip(1),
        }
    )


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
    truth = pl.DataFrame({"photo_id": ids, "label": label, "outing": ids, "land_use": "1", "ecoregion": "1"})
    return truth, predictions.with_columns(pl.col("classes", "scores").arr.to_list())

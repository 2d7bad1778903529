"""Compares rules for rejecting unknown species, on folds of held-out training species. It reads no test photo.

python -m benchmarks.open_set STORE --recipe dinov2
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import torch
import typer
from scipy.special import expit, softmax
from sklearn.metrics import average_precision_score

from divshift.cli.printing import print_table
from divshift.commands.studying import open_with_recipe
from divshift.config import StudyConfig
from divshift.query.partitions import FETCHED, TEST, Partitions
from divshift.stats.challenges.rejection import Rejection, auroc
from divshift.stats.whole_scores import WholeScores
from divshift.training.open_set.likeness import Likeness
from divshift.training.trainer import Trainer

LEAST_PHOTOS = 20
HIDDEN = 0.2
STEPS = 400
BATCH = 24


def main(store: Path, recipe: str | None = None, folds: int = 40) -> None:
    benchmark, config = open_with_recipe(store, None, (), frozen=True, recipe=recipe)
    photos = Partitions(benchmark, config).photos("random").filter(FETCHED, ~TEST)
    embeddings = Trainer(benchmark.release, config).embeddings
    photos = embeddings.attach(photos.filter(pl.len().over("label") >= LEAST_PHOTOS))
    features = torch.from_numpy(embeddings.vectors[photos["row"].to_numpy()]).float()
    figures = defaultdict(list)
    for fold in range(folds):
        for rule, *found in _fold(features, photos["label"].to_numpy(), np.random.default_rng(fold), config.study):
            figures[rule].append(found)
    rows = [(rule, *map(float, np.mean(found, axis=0))) for rule, found in figures.items()]
    print_table(["rule", "AUROC", "open mAP", "unknown rejected", "known rejected"], rows)


def _fold(
    features: torch.Tensor, labels: np.ndarray, random: np.random.Generator, study: StudyConfig
) -> Iterator[tuple]:
    species = random.permutation(np.unique(labels))
    draw = random.random(len(labels))
    classes = np.sort(species[round(HIDDEN * len(species)) :])
    known = np.isin(labels, classes)
    targets = np.searchsorted(classes, labels)
    train = known & (draw < 0.7)
    validation = known & (draw >= 0.7) & (draw < 0.8)
    judged = np.where(known, draw >= 0.8, draw < 0.25)
    logits = _head(features, torch.from_numpy(targets), np.flatnonzero(train), len(classes), random)
    fitted = Likeness.fit([(features[train], torch.from_numpy(targets[train]))], len(classes), features.shape[1])
    listed = torch.arange(len(classes)).expand(len(labels), -1)
    likeness = fitted.to_every_class(features).numpy()
    closeness = fitted.closeness(features, listed).numpy()
    distance = torch.cdist(torch.nn.functional.normalize(features) @ fitted.within, fitted.centres).amin(dim=1).numpy()
    lists = {
        "classes": classes[listed],
        "scores": softmax(logits, axis=1),
        "likeness": likeness,
        "closeness": closeness,
    }
    evidence = pl.DataFrame({"photo_id": range(len(labels)), "label": labels, **lists})
    evidence = evidence.with_columns(pl.col(list(lists)).arr.to_list())
    rule = Rejection.fit(evidence.filter(validation).select("photo_id", "label"), evidence.drop("label"), study)
    chance = rule.known(evidence)
    whole = WholeScores(np.arange(len(labels)), classes, lists["scores"].astype(float), len(classes))
    lines = rule.named(whole, likeness).scores * chance[:, None]

    def judge(name: str, scores: np.ndarray, chance: np.ndarray, rejected: np.ndarray | None = None) -> tuple:
        rejected = chance < np.quantile(chance[validation], 1 - study.keep_known) if rejected is None else rejected
        asked = [(labels[judged] == label, scores[judged, n]) for n, label in enumerate(classes)]
        precision = np.mean([average_precision_score(*each) for each in asked if each[0].any()])
        shares = rejected[judged & ~known].mean(), rejected[judged & known].mean()
        return name, auroc(chance[judged], known[judged]), precision, *shares

    plain = lists["scores"]
    rejected = chance < rule.threshold
    gate = expit((np.quantile(distance[validation], 0.975) - distance) / distance[validation].std() * 4)
    yield judge("DivShift's", lines, chance, rejected)
    yield judge("the same, with no lines for the rejected", lines * ~rejected[:, None], chance, rejected)
    yield judge("the same, fading past most validation photos", lines * gate[:, None], chance * gate)
    yield judge("likeness alone", lines, likeness.max(axis=1))
    yield judge("closeness alone", lines, closeness.max(axis=1))
    yield judge("softmax", plain, plain.max(axis=1))
    yield judge("largest logit", plain, logits.max(axis=1))
    yield judge("Mahalanobis distance", plain, -distance)


def _head(
    features: torch.Tensor, targets: torch.Tensor, rows: np.ndarray, classes: int, random: np.random.Generator
) -> np.ndarray:
    standard = (features - features[rows].mean(0)) / (features[rows].std(0) + 1e-3)
    head = torch.nn.Linear(features.shape[1], classes)
    optimiser = torch.optim.AdamW(map(torch.nn.init.zeros_, head.parameters()), 0.002)
    for batch in random.choice(rows, (STEPS, BATCH)):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(head(standard[batch]), targets[batch]).backward()
        optimiser.step()
    return head(standard).detach().numpy()


if __name__ == "__main__":
    typer.run(main)

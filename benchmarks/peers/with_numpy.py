"""Every metric with a bootstrap over outings. Each block of resamples is one sparse matrix product."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from scipy import sparse
from sklearn.metrics import recall_score

RESAMPLES = 2000
BLOCK = 100
TOP = (1, 5, 30)


def tallies(path: Path, classes: int, random: np.random.Generator) -> dict[str, np.ndarray]:
    """For each grouping: photos and the hits at each K, by group, by resample. The first resample is the data."""
    table = pq.read_table(path)
    listed = table["classes"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    label = table["label"].to_numpy()
    outing = pd.factorize(table["outing"].to_numpy())[0]
    found = listed == label[:, None]
    counted = [np.ones(len(label), bool), *(found[:, :k].any(axis=1) for k in TOP)]
    groups = {name: table[name].to_numpy().astype(int) for name in ("label", "land_use", "ecoregion")}
    matrices = {}
    for name, group in groups.items():
        shape = (classes if name == "label" else group.max() + 1, outing.max() + 1)
        parts = (
            sparse.csr_array((np.ones(rows.sum(), np.float32), (group[rows], outing[rows])), shape) for rows in counted
        )
        matrices[name] = sparse.vstack(list(parts)).tocsc()
    sums = {name: [matrix.sum(axis=1)[:, None]] for name, matrix in matrices.items()}
    for _ in range(RESAMPLES // BLOCK):
        draws = (np.bincount(random.integers(0, shape[1], shape[1]), minlength=shape[1]) for _ in range(BLOCK))
        weights = np.array(list(draws), np.float32).T.copy()
        for name, matrix in matrices.items():
            sums[name].append(matrix @ weights)
    stacked = {name: np.hstack(blocks).reshape(len(counted), -1, RESAMPLES + 1) for name, blocks in sums.items()}
    recall = recall_score(label, listed[:, 0], labels=np.unique(label), average=None)
    photos, hits = stacked["label"][:2, np.unique(label), 0]
    assert np.allclose(recall, hits / photos)
    return stacked


def accuracy(tally: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """By K and resample, with the groups and weights held fixed."""
    photos = tally[0, :, 0].astype(float)
    weights = weights * (photos > 0) / (weights * (photos > 0)).sum()
    rates = tally[1:, :, 0] / np.maximum(photos, 1)
    scale = weights / np.maximum(photos, 1)
    errors = scale.astype(np.float32) @ tally[1:] - (rates * scale).astype(np.float32) @ tally[0]
    return (rates @ weights)[:, None] + errors - errors[:, :1]


def main(folder: Path) -> None:
    trained = np.bincount(pq.read_table(folder / "trained")["label"])
    random = np.random.default_rng(0)
    diffs = {}
    sides = [tallies(folder / side, len(trained), random) for side in ("in_domain", "shifted")]
    bands = {"frequent": trained > 300, "common": (trained >= 50) & (trained <= 300), "rare": trained < 50}
    for metric in ("obs", "spec", "wgt", "luc", "eco", *bands):
        both = [side[{"luc": "land_use", "eco": "ecoregion"}.get(metric, "label")] for side in sides]
        for comparison, kept in (("paper", 1), ("matched", (both[0][0, :, 0] > 0) & (both[1][0, :, 0] > 0))):
            figures = []
            for tally in both:
                photos = tally[0, :, 0].astype(float)
                rarity = 1 / (np.maximum(photos, 1) if comparison == "paper" else trained) if metric == "wgt" else 1
                figures.append(
                    accuracy(tally, kept * (bands | {"obs": photos}).get(metric, rarity * np.ones(len(photos))))
                )
            for k, diff in zip(TOP, figures[1] - figures[0], strict=True):
                diffs[f"top{k}_{metric} {comparison}"] = [diff[0], *np.quantile(diff[1:], [0.025, 0.975])]
    print(json.dumps(diffs))


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""Every metric with its intervals, for a million synthetic predictions of 7,607 classes. Whole processes are timed.

python -m benchmarks.metrics
"""

import json
import sys
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks import inputs
from benchmarks.measure import compare, run_module

CLASSES = 7607


def generate(folder: Path, photos: int) -> None:
    random = np.random.default_rng(0)
    mix = 1 / (np.arange(CLASSES) + 25.0) ** 1.5
    mix /= mix.sum()
    pl.DataFrame({"label": np.repeat(np.arange(CLASSES), np.ceil(mix * 3e6).astype(int))}).write_parquet(
        folder / "trained", mkdir=True
    )
    for side, count in (("in_domain", photos // 5), ("shifted", photos - photos // 5)):
        label = random.choice(CLASSES, count, p=mix)
        outing = np.cumsum(random.random(count) < 0.25)
        first = label - random.geometric(0.4, count) ** 2 + 1
        columns = {"photo_id": np.arange(count), "label": label, "outing": outing * 2654435761}
        columns |= {"observer_id": (np.random.default_rng(1).pareto(1, count) * 2000).astype(int)[outing]}
        columns |= {"land_use": (outing % 15).astype(str), "ecoregion": (outing % 22).astype(str)}
        classes = pl.Series((first[:, None] + np.arange(30)) % CLASSES).arr.to_list()
        pl.DataFrame(columns | {"classes": classes}).write_parquet(folder / side)


def main(photos: int = 1_000_000) -> None:
    generate(folder := inputs.scratch("metrics"), photos)
    costs = {
        "DivShift": run_module("benchmarks.metrics_ours", folder),
        "NumPy, SciPy and scikit-learn": run_module("benchmarks.peers.with_numpy", folder),
    }
    found, expected = (np.array([row for _, row in sorted(json.loads(cost.output).items())]) for cost in costs.values())
    np.testing.assert_allclose(found[:, 0], expected[:, 0], atol=1e-9)
    widths = (found[:, 2] - found[:, 1]) / (expected[:, 2] - expected[:, 1])
    print(f"All {len(found)} diffs agree. Our intervals are {widths.min():.2f} to {widths.max():.2f} times as wide.")
    compare(f"{photos:,} predictions", costs, photos)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""A frozen study's head and its scoring, on generated embeddings. Any store lends its config, and is left as it is.

python -m benchmarks.heads STORE --photos 2000000 --set training.head_epochs=2
"""

import shutil
import threading
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import polars as pl
import psutil
import typer

import divshift
from benchmarks import inputs
from benchmarks.measure import timed
from divshift.cli.main import tune_torch
from divshift.io import files
from divshift.stats.metrics import Scores, rank_of_truth
from divshift.stats.task import Task

WIDTH = 512
PER_FILE = 32_768


def main(
    store: Path,
    photos: int = 2_000_000,
    species: int = 5000,
    overrides: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    tune_torch()
    from divshift.training.trainer import Trainer

    release = divshift.open(shutil.copytree(store, inputs.scratch("heads"))).release
    config = release.config(["training.frozen=true", *(overrides or ())])
    chance = np.random.default_rng(0)
    trainer = Trainer(release, config)
    ids = -1 - np.arange(photos)[::-1]
    labels = (species * chance.random(photos) ** 3).astype(int)
    centres = chance.normal(0, 0.2, (species, WIDTH))
    noise = chance.normal(0, 1, (PER_FILE, WIDTH))
    for start in range(0, photos, PER_FILE):
        own = labels[start : start + PER_FILE]
        vectors = (centres[own] + np.roll(noise, start // PER_FILE, axis=1)[: len(own)]).astype(np.float16)
        table = pl.DataFrame({"photo_id": ids[start : start + PER_FILE], "embedding": vectors})
        files.write_parquet(trainer.embeddings.folder / f"{start}.parquet", table, **files.FOR_NEXT_STAGE)
    rows = pl.DataFrame(
        dict.fromkeys(["photo_id", "observation", "outing"], ids)
        | dict.fromkeys(["species_id", "label"], labels)
        | dict.fromkeys(["land_use", "ecoregion"], chance.integers(12, size=photos).astype(str))
        | {
            "observer_id": ids % 50_000,
            "split": chance.choice(["train", "validation", "test"], photos, p=[0.72, 0.08, 0.2]),
        }
    )
    task = Task("generated", rows.filter(pl.col("split") != "test"), 0)
    test = rows.filter(split="test")
    peak = [0]

    def watch() -> None:
        while True:
            # Pages of a mapped file are left out, since the system takes them back at need.
            memory = psutil.Process().memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)
            time.sleep(0.2)

    def score() -> None:
        ranked = rank_of_truth(test, trainer.predict(task, test)[1])
        figures = list(Scores(ranked[::2], ranked[1::2], rows.filter(split="train"), config.study).rows())
        print(f"{len(figures)} metrics. Top-1 is {(ranked['rank'] == 1).mean():.3f}")

    threading.Thread(target=watch, daemon=True).start()
    steps = {
        "load": lambda: trainer.embeddings.attach(rows),
        f"fit {config.training.head_epochs} epochs": lambda: trainer.trained(trainer.run_for(task)),
        "predict": lambda: trainer.predict(task, test),
        "score": score,
    }
    for name, step in steps.items():
        print(f"{name}: {timed(step).seconds:.1f} s, {peak[0] / 1e9:.1f} GB at most so far", flush=True)


if __name__ == "__main__":
    typer.run(main)

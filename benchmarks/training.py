"""Training and evaluation beside a plain loop, and on a GPU beside a tuned one. The store is left as it is.

python -m benchmarks.training STORE --set training.epochs=3
"""

import shutil
from functools import partial
from pathlib import Path
from typing import Annotated

import torch
import typer
from torch._inductor.utils import fresh_cache

import divshift
from benchmarks import inputs
from benchmarks.measure import compare, timed
from benchmarks.peers.with_torchvision import Files, Uint8Files, train_and_test
from divshift.io.threads import usable_cores
from divshift.query.partitions import FETCHED, Partitions
from divshift.stats.study import Experiment, Study
from divshift.training.data.stream import PhotoStream
from divshift.training.trainer import Trainer


def main(
    store: Path, partition: str = "random", overrides: Annotated[list[str] | None, typer.Option("--set")] = None
) -> None:
    work = inputs.scratch("training")
    shutil.copytree(store, work, ignore=lambda folder, names: _earlier_work(Path(folder), names))
    benchmark = divshift.open(work)
    config = benchmark.release.config(overrides or ())
    recipe = config.training
    photos = Partitions(benchmark, config).photos(partition).filter(FETCHED)
    stream = PhotoStream(benchmark.release, config)
    for photo_id, image in stream.plan(stream.locate(photos)).read():
        (work / f"{photo_id}.jpg").write_bytes(image)
    targets = {label: target for target, label in enumerate(photos.filter(split="train")["label"].unique())}
    splits = {
        split: [(work / f"{row[0]}.jpg", targets[row[1]]) for row in rows.iter_rows() if row[1] in targets]
        for (split,), rows in photos.select("photo_id", "label", "split").group_by("split")
    }

    @fresh_cache()  # Each side compiles for itself.
    def ours() -> None:
        study = Study(benchmark, config, Trainer(benchmark.release, config))
        results = study.run([Experiment("in_domain", partition, partition, recipe.seed)])
        for seconds in divshift.open(work).frame("SELECT seconds FROM epochs ORDER BY epoch")["seconds"]:
            print(f"{seconds:.1f} s", end=", ")
        print(f"DivShift: top-1 {results.filter(metric='top1_obs')['shifted'][0]:.3f}")

    @fresh_cache()
    def loop(name: str, tuned: bool) -> None:
        kind = partial(Uint8Files, normalised=False) if tuned else Files
        datasets = {split: kind(files, recipe.image_size) for split, files in splits.items()}
        workers = min(usable_cores(), 16) * torch.cuda.is_available()
        print(f"{name}: top-1 {train_and_test(datasets, len(targets), recipe, workers, tuned):.3f}")

    peers = {"plain loop": False} | ({"tuned loop": True} if torch.cuda.is_available() else {})
    costs = {"DivShift": timed(ours)} | {name: timed(partial(loop, name, tuned)) for name, tuned in peers.items()}
    images = recipe.epochs * (len(splits["train"]) + len(splits["validation"])) + len(splits["test"])
    compare(recipe.title, costs, images)


def _earlier_work(folder: Path, names: list[str]) -> list[str]:
    return [name for name in names if folder.name in ("runs", "predictions", "epochs") and name != "schema.parquet"]


if __name__ == "__main__":
    typer.run(main)

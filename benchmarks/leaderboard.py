"""`divshift compare` on many synthetic models, beside a script. It adds results to the store.

python -m benchmarks.leaderboard STORE --models 20
"""

from pathlib import Path

import numpy as np
import polars as pl
import typer

import divshift
from benchmarks.measure import DIVSHIFT, compare, run, timed
from divshift.query.partitions import TEST, Partitions
from divshift.stats.results import Experiment, ResultsName, store_results


def main(store: Path, models: int = 20, train: str = "not_city_nature", test: str = "random") -> None:
    benchmark = divshift.open(store)
    random = np.random.default_rng(0)
    partitions = Partitions(benchmark, benchmark.release.config())
    experiment = Experiment("timing", train, test, 0)
    sides = [partitions.photos(name).filter(TEST) for name in (train, test)]
    photos = pl.concat(side.with_columns(is_shifted=bool(number)) for number, side in enumerate(sides))
    for model in range(models):
        rank = random.geometric(0.5 + model / 200, len(photos)).astype(np.uint8)
        ranks = photos.select("photo_id", "is_shifted", rank=rank, guess="label")
        name = ResultsName("", "species", str(model), None, f"synthetic {model}")
        row = {"metric": "top1_obs", "comparison": "matched", "headline": True, "shifted": 0.0, "unanswered": 0}
        store_results(benchmark.release, name, experiment, None, [row], None, ranks)

    def script() -> None:
        """Accuracies, worst groups and paired errors by observer, from the same files."""
        query = """
            SELECT photo_id, coalesce(observer_id, outing) AS observer, land_use
            FROM photos JOIN observations USING (observation_uuid) WHERE split = 'test'
        """
        paths = sorted(Path(benchmark.release.ranks).glob("*.parquet"))
        hits = {path.stem: pl.read_parquet(path, columns=["rank"])["rank"] == 1 for path in paths}
        rows = photos.select("photo_id", "is_shifted", **hits).join(benchmark.frame(query), on="photo_id")
        for side in rows.partition_by("is_shifted"):
            accuracy = side.select(pl.col(list(hits)).mean()).row(0, named=True)
            gaps = pl.col(list(hits)).cast(pl.Int8) - pl.col(max(accuracy, key=accuracy.__getitem__))
            side.select("observer", gaps - gaps.mean()).group_by("observer").sum().select(pl.all().pow(2).sum())
            side.group_by("land_use").agg(pl.col(list(hits)).mean()).min()

    costs = {"DivShift": run(DIVSHIFT, "compare", "--store", store, "--train", train), "script": timed(script)}
    compare(f"{models} models of {len(photos):,} predictions", costs)


if __name__ == "__main__":
    typer.run(main)

"""Joining points to every layer. Start-up, and cutting polygons and tiles, are left out on both sides.

python -m benchmarks.join
"""

from functools import partial

import polars as pl
import typer
from upath import UPath

from benchmarks import inputs
from benchmarks.build import check_rows
from benchmarks.measure import Cost, compare, timed
from benchmarks.peers import with_sedona
from benchmarks.peers.job import Job
from divshift.config_file import load_config
from divshift.jobs.spark import parquet
from divshift.jobs.spark.session import ROWS_PER_TASK, sized_for
from divshift.jobs.spark.tasks import for_each_task
from divshift.jobs.steps.observations import in_bands
from divshift.jobs.steps.polygon_join import join_polygons
from divshift.udfs.layers.layers import describe_layers
from divshift.udfs.layers.polygons.joining import with_planes
from divshift.udfs.writing import write_observations


def main(millions: float = 4.5, sample: int = 20_000) -> None:
    path, folder = inputs.dump(millions, dense=True), inputs.scratch("join")
    config, spark = load_config(path), with_sedona.session()
    layers, job = describe_layers(config, set()), Job(config, path.parent, folder)
    points = pl.read_csv(path.parent / "dump/observations.csv.gz", separator="\t", columns=[0, 2, 3])
    points = points.filter(pl.col("latitude").is_between(24, 69)).head(4_000_000)
    # A stretch of neighbours, so that the peer's tiles hold as many points each as they would in all.
    some = points.sort("latitude").slice(len(points) // 3, sample)
    cut = layers.cut()
    for name, rows in (
        ("points", with_planes(points, layers.polygons)),
        ("sample", some),
        ("pieces", cut.pieces),
        ("edges", cut.edges),
    ):
        rows.write_parquet(folder / name / "all.parquet", row_group_size=100_000, mkdir=True)

    def ours() -> None:
        rows = join_polygons(
            *(parquet.read(spark, UPath(folder, name)) for name in ("points", "pieces", "edges")), layers.polygons
        )
        parquet.write(rows, UPath(folder, "located"))
        columns = ["observation_uuid", "latitude", "longitude", "region", *layers.types]
        located = parquet.read(spark, UPath(folder, "located")).dropna(subset="region")
        for_each_task(in_bands(located), partial(write_observations, UPath(folder, "ours"), columns, layers))

    def theirs() -> None:
        rows = sampled
        for polygons in subdivided:
            rows = with_sedona.polygon_values(rows, polygons, config.regions.snap_m)
        with_sedona.raster_values(rows, job.rasters(), folder / "tiles").write.parquet(str(folder / "theirs"))

    with sized_for(spark, len(points), ROWS_PER_TASK):
        costs = {"DivShift": timed(ours)}
    sampled = spark.read.parquet(str(folder / "sample")).repartition(2)
    subdivided = [with_sedona.subdivided(spark, polygons) for polygons in (job.regions(), *job.polygon_layers())]
    with_sedona.write_tiles(sampled, job.rasters(), folder / "tiles")
    costs[f"Sedona, scaled from {sample:,}"] = Cost(timed(theirs).seconds * len(points) / sample)
    found, expected = pl.read_parquet(folder / "ours"), pl.read_parquet(folder / "theirs/*.parquet")
    expected = expected.filter(pl.col("region").is_in(config.regions.keep))
    check_rows("values", found.join(expected, on="observation_uuid", how="semi"), expected, "observation_uuid")
    compare(f"{len(points):,} points", costs, len(points))


if __name__ == "__main__":
    typer.run(main)

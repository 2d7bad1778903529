"""How a job's work divided among tasks, from Spark's event log."""

import json
from pathlib import Path

import polars as pl

from divshift.cli.printing import print_table


def show_stages(log: Path) -> None:
    titles = {}
    tasks = []
    for event in map(json.loads, log.read_text().splitlines()):
        if event["Event"] == "SparkListenerJobStart":
            titles |= dict.fromkeys(event["Stage IDs"], event["Properties"].get("spark.job.description"))
        elif event["Event"] == "SparkListenerTaskEnd":
            metrics = event["Task Metrics"]
            stage = event["Stage ID"]
            rows = metrics["Shuffle Read Metrics"]["Total Records Read"] + metrics["Input Metrics"]["Records Read"]
            tasks.append((titles[stage], stage, metrics["Executor Run Time"] / 1000, rows))
    seconds = pl.col("seconds")
    rows = pl.col("rows")
    stages = (
        pl.DataFrame(tasks, ["step", "stage", "seconds", "rows"], orient="row")
        .group_by("step", "stage", maintain_order=True)
        .agg(tasks=pl.len(), seconds=seconds.sum(), longest=seconds.max(), most_rows_over_mean=rows.max() / rows.mean())
    )
    print_table([name.replace("_", " ") for name in stages.columns], stages.filter(seconds > 0.5).iter_rows())

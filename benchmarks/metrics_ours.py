"""DivShift's side of `benchmarks.metrics`, as a process that imports no more than it needs."""

import json
import sys
from pathlib import Path

import polars as pl

from divshift.config import StudyConfig
from divshift.config_file import read_preset
from divshift.stats.metrics import Scores, rank_of_truth

folder = Path(sys.argv[1])
sides = (pl.read_parquet(folder / side) for side in ("in_domain", "shifted"))
in_domain, shifted = (rank_of_truth(side.drop("classes"), side) for side in sides)
rows = Scores(
    in_domain, shifted, pl.read_parquet(folder / "trained"), StudyConfig(**read_preset("nawc")["study"])
).rows()
print(
    json.dumps(
        {f"{row['metric']} {row['comparison']}": [row["diff"], row["diff_low"], row["diff_high"]] for row in rows}
    )
)

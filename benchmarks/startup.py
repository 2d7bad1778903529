"""A small build beside a script that only starts Spark with Sedona, and `--help`.

python -m benchmarks.startup CONFIG
"""

import os
import sys
from pathlib import Path

import typer

from benchmarks import inputs
from benchmarks.measure import DIVSHIFT, compare, run
from divshift.jobs.spark.jvm import sedona_jars

PLAIN = """
import sys
from sedona.spark import SedonaContext
builder = SedonaContext.builder().master("local[*]").config("spark.driver.extraClassPath", sys.argv[1])
SedonaContext.create(builder.config("spark.ui.enabled", "false").getOrCreate()).sql("SELECT ST_Point(1, 2)").collect()
"""


def main(config: Path) -> None:
    quiet = os.environ | {"SCARF_NO_ANALYTICS": "true", "SPARK_LOCAL_IP": "127.0.0.1"}
    costs = {
        "build": run(DIVSHIFT, "build", config, "--store", inputs.scratch("store")),
        "Spark with Sedona": run(sys.executable, "-c", PLAIN, os.pathsep.join(map(str, sedona_jars())), env=quiet),
        "--help": run(DIVSHIFT, "--help"),
    }
    print(costs["build"].output.partition("funnel")[0])
    compare(config.parent.name, costs)


if __name__ == "__main__":
    typer.run(main)

"""Makes a release of the published DivShift-NAWC table, with the splits that it came with.

divshift submit MASTER -- import-nawc divshift_nawc.csv --store STORE
"""

import sys

from pyspark.sql import SparkSession

from divshift.config import Config
from divshift.io import files
from divshift.jobs.building.importing import import_source
from divshift.store import Release, Store
from divshift.udfs.sources.nawc import PublishedTable


def import_nawc(config: Config, store: Store, spark: SparkSession | None = None) -> Release:
    return import_source(PublishedTable(files.locate(config.source.dump)), config, store, spark)


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["import-nawc", *sys.argv[1:]])

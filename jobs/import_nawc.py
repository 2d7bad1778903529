"""Makes a release of the published DivShift-NAWC table, with the splits that it came with.

spark-submit jobs/import_nawc.py divshift_nawc.csv --store STORE
"""

import sys

from pyspark.sql import SparkSession

from divshift import files
from divshift.config import Config
from divshift.jobs.importing import import_photos
from divshift.store import Release, Store
from divshift.udfs import published


def import_nawc(config: Config, store: Store, spark: SparkSession | None = None) -> Release:
    table = files.locate(config.source.dump)
    names = published.partitions_in(table)
    return import_photos(config, store, spark, published.convert, names)


if __name__ == "__main__":
    from divshift.cli.main import main

    main(["import-nawc", *sys.argv[1:]])

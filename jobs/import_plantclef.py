"""Makes a release of PlantCLEF's folder of images and XML, split by observation.

divshift submit MASTER -- import-plantclef FOLDER --store STORE
"""

import sys

from pyspark.sql import SparkSession

from divshift.config import Config
from divshift.io import files
from divshift.jobs.building.importing import import_source
from divshift.store import Release, Store
from divshift.udfs.sources.plantclef import PlantClefFolder


def import_plantclef(config: Config, store: Store, spark: SparkSession | None = None) -> Release:
    return import_source(PlantClefFolder(files.locate(config.source.dump)), config, store, spark)


if __name__ == "__main__":
    from divshift.cli.main import run

    run(["import-plantclef", *sys.argv[1:]])

"""Makes a release of PlantCLEF's folder of images and XML, split by observation.

spark-submit jobs/import_plantclef.py FOLDER --store STORE
"""

import sys

from pyspark.sql import SparkSession

from divshift import files
from divshift.config import Config
from divshift.jobs.importing import import_photos
from divshift.store import Release, Store
from divshift.udfs import plantclef


def import_plantclef(config: Config, store: Store, spark: SparkSession | None = None) -> Release:
    plantclef.list_folder(files.locate(config.source.dump))  # Refuses a wrong folder before Spark starts.
    return import_photos(config, store, spark, plantclef.convert, ["random"])


if __name__ == "__main__":
    from divshift.cli.main import main

    main(["import-plantclef", *sys.argv[1:]])

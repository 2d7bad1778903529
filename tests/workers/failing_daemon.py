"""PySpark's daemon, whose workers die once in a build and once in a fetch, each just after writing a file."""

import os
import runpy
from pathlib import Path

from pyspark import daemon

MARKS = Path(os.environ["FAILED_IN"])
serve = daemon.worker


def die_once(job):
    try:
        (MARKS / job).mkdir()
    except FileExistsError:
        return
    os._exit(1)


def serve_and_fail(*arguments):
    from divshift.io import files
    from divshift.udfs.photos import results

    def write_and_fail(path, *arguments, **options):
        write(path, *arguments, **options)
        if path.parent.name.startswith("region="):
            die_once("build")
        if "checksums" in path.parts:
            die_once("fetch")

    if (write := files.write_parquet).__name__ != write_and_fail.__name__:
        files.write_parquet = write_and_fail
        results.FILE_BYTES = 500_000
    return serve(*arguments)


if __name__ == "__main__":
    daemon.worker = serve_and_fail
    runpy.run_module("quick_daemon", run_name="__main__")

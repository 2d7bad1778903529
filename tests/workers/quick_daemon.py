"""PySpark's daemon, without two chores that take most of the time of a tiny task."""

import gc
import zipimport
from types import SimpleNamespace

from pyspark import daemon

if __name__ == "__main__":
    # Each task would read the index of Spark's own zips again, once for each package in them. They never change.
    zipimport.zipimporter.invalidate_caches = lambda importer: None
    # Each task would end with a walk over every object of every library. Python still does that when it is due.
    daemon.gc = SimpleNamespace(collect=lambda: gc.collect(1))
    daemon.manager()

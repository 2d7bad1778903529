"""Runs the scan of a dump on the executors, or finds that it has been run."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pyspark.sql import SparkSession
from upath import UPath

from divshift import progress
from divshift.errors import InputError
from divshift.io import files
from divshift.io.threads import in_background
from divshift.jobs.building.inputs import Inputs
from divshift.jobs.spark.tasks import run_tasks
from divshift.store import Store, own_files
from divshift.store.markers import write_marker
from divshift.udfs.layers.cover import Cover
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.scan import ScanPlan, check_scan, save_malformed, sift_file
from divshift.udfs.sources.source import Source
from divshift.upkeep.leftovers import sweep


@dataclass(frozen=True)
class Scan:
    """The rows that a scan kept, in `observations`, `photos`, `species` and `malformed` below its folder."""

    folder: UPath
    counts: Counter[str]

    @property
    def rows(self) -> dict[str, int]:
        return {table: self.of(table)["rows"] for table in TABLES}

    def of(self, table: str) -> Counter[str]:
        keys = (key.split(".") for key in self.counts)
        return Counter({reason: self.counts[f"{name}.{reason}"] for name, reason in keys if name == table})


@contextmanager
def scanned(spark: SparkSession, store: Store, inputs: Inputs, cover: Cover) -> Iterator[Scan]:
    """The last scan stays in the store, so that a build that is killed or changed need not repeat it."""
    earlier = [folder / "counts.json" for folder in own_files.folders(store.scans, own_files.ATTEMPT)]
    earlier = [marker for marker in earlier if marker.exists()]
    for marker in earlier:
        if marker.parent.name.startswith(inputs.scan_key) and (counts := files.read_json_if_there(marker)):
            progress.say("Using the earlier scan of this dump")
            yield Scan(marker.parent, Counter(counts))
            return
    config, folder = inputs.config, store.scans / f"{inputs.scan_key}-{files.unique_name()}"
    marker = folder / "counts.json"
    try:
        scan = _scan(spark, ScanPlan(config.source, config.filters, cover, inputs.today, folder), inputs.source)
        inputs.check_unchanged()
    except BaseException:
        files.remove_scratch(folder)
        raise
    # The build need not wait for the disk.
    marking = in_background(partial(write_marker, marker), dict(scan.counts))
    try:
        yield scan
    except InputError:
        marking.result()
        # Only the marker goes here, since another job may be using the scan.
        files.remove(marker)
        sweep(store)
        raise
    marking.result()
    for superseded in earlier:
        files.remove(superseded)


def _scan(spark: SparkSession, plan: ScanPlan, source: Source) -> Scan:
    def bytes_read() -> str:
        return f"{sum(map(files.read_json, plan.folder.glob('progress/*.json'))) / 1e9:.1f} GB read"

    spark.sparkContext.setJobDescription("Scanning the dump")
    with progress.step("Scanning the dump", bytes_read) as step:
        scan = Scan(plan.folder, source.scan(plan, partial(run_tasks, spark)))
        check_scan(plan, scan.counts)
        streamed = [path for table in ("observations", "photos", "far") for path in plan.raw_files(table)]
        scan.counts.update(run_tasks(spark, partial(sift_file, plan), streamed))
        step.detail = f"{scan.of('observations')['rows']:,} observations, {scan.of('photos')['rows']:,} photos"
    save_malformed(plan, plan.folder / "malformed")
    files.remove_scratch(plan.folder / "raw")
    files.remove_scratch(plan.folder / "progress")
    return scan

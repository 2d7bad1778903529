"""Runs the scan of a dump on the executors, or finds that it has been run.

The photos are scanned beside the stages that need only the observations, since a gzip stream keeps just one core busy.
"""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from pyspark.sql import SparkSession
from upath import UPath

from divshift import progress
from divshift.errors import InputError
from divshift.io import files
from divshift.jobs.building.inputs import Inputs
from divshift.jobs.spark.tasks import run_tasks
from divshift.store import Store, own_files
from divshift.store.markers import write_marker
from divshift.udfs.layers.cover import Cover
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.scan import BLANKED, ScanPlan, check_scan, save_malformed, sift_file
from divshift.udfs.sources.source import Source
from divshift.upkeep.leftovers import sweep

MARKER = "counts.json"


@dataclass(frozen=True)
class Scan:
    """The rows that a scan kept are in `observations`, `photos`, `species` and `malformed` below its folder."""

    folder: UPath
    counts: Counter[str]
    rest: Future["Scan"] | None = None  # While the photos are still being read.

    @property
    def rows(self) -> dict[str, int]:
        return {table: self.of(table)["rows"] for table in TABLES}

    @property
    def blanked(self) -> dict[str, int]:
        counts = +self.of("observations")
        return {key.removeprefix(BLANKED): count for key, count in sorted(counts.items()) if key.startswith(BLANKED)}

    def of(self, table: str) -> Counter[str]:
        keys = (key.split(".") for key in self.counts)
        return Counter({reason: self.counts[f"{name}.{reason}"] for name, reason in keys if name == table})

    def with_photos(self) -> "Scan":
        """Wait for the whole scan."""
        if self.rest is None:
            return self
        with progress.step("Scanning photos", partial(_bytes_read, self.folder)) as step:
            whole = self.rest.result()
            step.detail = f"{whole.of('photos')['rows']:,}"
        return whole


@contextmanager
def scanned(spark: SparkSession, store: Store, inputs: Inputs, cover: Cover) -> Iterator[Scan]:
    """The last scan stays in the store, so that a build that is killed or changed need not repeat it."""
    earlier = [folder for folder in own_files.folders(store.scans, own_files.ATTEMPT) if (folder / MARKER).exists()]
    for folder in earlier:
        if folder.name.startswith(inputs.scan_key) and (counts := files.read_json_if_there(folder / MARKER)):
            progress.say("Using the earlier scan of this dump")
            yield Scan(folder, Counter(counts))
            return
    folder = store.scans / f"{inputs.scan_key}-{files.unique_name()}"
    plan = ScanPlan(inputs.config.source, inputs.config.filters, cover, inputs.today, folder)
    try:
        # Its one thread takes each job in turn, and the last of them is waited for on the way out.
        with ThreadPoolExecutor(1) as beside:
            scan = _scan_observations(spark, plan, inputs, beside)
            assert scan.rest
            marked = beside.submit(_mark, scan.rest)
            yield scan
        marked.result()
    except BaseException as error:
        if not (folder / MARKER).exists():
            files.remove_scratch(folder)
        elif isinstance(error, InputError):
            # Only the marker goes here, since another job may be using the scan.
            files.remove(folder / MARKER)
            sweep(store)
        raise
    for superseded in earlier:
        files.remove(superseded / MARKER)


def _scan_observations(spark: SparkSession, plan: ScanPlan, inputs: Inputs, beside: ThreadPoolExecutor) -> Scan:
    spark.sparkContext.setJobDescription("Scanning the dump")
    with progress.step("Scanning the dump", partial(_bytes_read, plan.folder)) as step:
        counts = inputs.source.scan(plan, partial(run_tasks, spark))
        check_scan(plan, counts)
        of_photos = beside.submit(_scan_photos, spark, plan, inputs.source, counts.copy())
        counts.update(run_tasks(spark, partial(sift_file, plan), plan.raw_files("observations")))
        step.detail = f"{counts['observations.rows']:,} observations"

    def finish() -> Scan:
        whole = Scan(plan.folder, counts.copy())
        whole.counts.update(of_photos.result())
        inputs.check_unchanged()
        save_malformed(plan, plan.folder / "malformed")
        files.remove_scratch(plan.folder / "raw")
        files.remove_scratch(plan.folder / "progress")
        return whole

    return Scan(plan.folder, counts, beside.submit(finish))


def _scan_photos(spark: SparkSession, plan: ScanPlan, source: Source, so_far: Counter[str]) -> Counter[str]:
    spark.sparkContext.setJobDescription("Scanning photos")
    counts = source.scan_photos(plan, partial(run_tasks, spark), so_far)
    check_scan(plan, counts)
    counts.update(run_tasks(spark, partial(sift_file, plan), plan.raw_files("photos")))
    return counts


def _mark(rest: Future[Scan]) -> None:
    """This waits for the disk, which the build need not."""
    scan = rest.result()
    write_marker(scan.folder / MARKER, dict(scan.counts))


def _bytes_read(folder: UPath) -> str:
    reports = (files.read_json_if_there(path) or 0 for path in folder.glob("progress/*.json"))
    return f"{sum(reports) / 1e9:.1f} GB read"

"""The command that says how biased a set of records is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql import SparkSession
from upath import UPath

import divshift
from divshift import progress
from divshift.benchmark import Benchmark
from divshift.commands.audit_config import config_for, save_config
from divshift.commands.building import load_with_remedies
from divshift.config import Config
from divshift.config_file import config_of
from divshift.errors import InputError
from divshift.io import files
from divshift.io.files import Place
from divshift.jobs.audit import audit as audit_job
from divshift.jobs.build import build_release
from divshift.jobs.building.inputs import check_inputs
from divshift.report.audit.findings import audit_findings
from divshift.report.card import write_card
from divshift.report.findings import Finding
from divshift.report.page import write_report
from divshift.store import Release, Store
from divshift.store.jobs import job
from divshift.store.publishing import make_current
from divshift.upkeep.history import is_benchmark, same_source


@dataclass(frozen=True)
class Audited:
    benchmark: Benchmark  # It has the audit's tables.
    findings: list[Finding]
    report: UPath
    folder: UPath  # With the files for a GIS.
    config: UPath | None  # That which was written.


def audit(
    file: Place | None = None,
    store: Place | None = None,
    boundary: Place | None = None,
    layers: Mapping[str, Place] | None = None,
    release: str | None = None,
    overrides: Sequence[str] = (),
    spark: SparkSession | None = None,
) -> Audited:
    """Audit any source, a config's build, or else a store's release, and write the report."""
    source = files.locate(file) if file else None
    written = None
    is_config = source is not None and source.suffix.lower() == ".toml"
    if (boundary or layers) and (is_config or not source):
        raise InputError("--boundary and --layer go with a file of records. A config or a release has its own.")
    if source and release:
        raise InputError("--release names a release to audit, and a file would make a new one. Give only one of them.")
    store = store or (source and f"{_stem(source)}-audit")
    if not store:
        raise InputError("There is nothing to audit. Name a file of records, or a --store.")
    opened = Store(store)
    with job(opened, "audit"):
        if source and is_config:
            built = _build(load_with_remedies(source, overrides), opened, spark)
        elif source:
            own = config_for(source, boundary, layers or {}, overrides)
            built = _build(config_of(own, str(source)), opened, spark, spare_benchmark=True)
            written = save_config(own, opened.root, _stem(source))
        else:
            built = opened.release(release)
        # A release keeps no Spark settings, and has the other overrides already if it was just built.
        found = audit_job(built, built.config(overrides), spark)
        benchmark = divshift.open(store, built.name)
        findings = list(audit_findings(benchmark, found))
        return Audited(benchmark, findings, write_report(benchmark), found.folder, written)


def _build(config: Config, store: Store, spark: SparkSession | None, spare_benchmark: bool = False) -> Release:
    """Build a release, and make it current only in place of one of the same source."""
    seen = store.pointer()
    built = write_card(build_release(check_inputs(config), store, spark))
    if seen.release not in (None, built.name):
        current = store.current(seen)
        if not current or not same_source(current, built) or (spare_benchmark and is_benchmark(current)):
            progress.say(f"Release {seen.release} stays current. To query this one, add --release {built.name}")
            return built
    return make_current(built, seen)


def _stem(source: UPath) -> str:
    return "".join(each if each.isalnum() else "-" for each in source.name.partition(".")[0]).strip("-") or "records"

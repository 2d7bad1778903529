"""One Spark session a command: the caller's, spark-submit's, or a quiet local one."""

import errno
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from upath import UPath

from divshift.config_file import flatten
from divshift.errors import DamagedFile, InputError, first_line
from divshift.io import files
from divshift.jobs.spark import jvm
from divshift.jobs.spark.launch import S3A, SEDONA_KRYO, jar_of, java, silence_sedona, start_session
from divshift.jobs.spark.memory import memory_explained
from divshift.store import Store
from divshift.store.jobs import running_job

OWN_SETTINGS = "spark.divshift."
# As many tasks look for the store, so that most executors get one.
MOST_PROBES = 32
# Our message, as it stands at the end of a Python worker's traceback.
WORKER_INPUT_ERROR = re.compile(
    r"divshift\.[\w.]+\.(?:InputError|DamagedFile|MissingColumns): (.*?)(?:\n\n|\n\tat |\Z)", re.DOTALL
)
UNREADABLE = re.compile(
    r"(\S+\.parquet) is not a Parquet file|Could not read footer for file: (?:\S*path=)?(\S+\.parquet)"
)


@contextmanager
def spark_session(
    own_settings: Mapping[str, Any], store: Store | None, spark: SparkSession | None = None, brief: bool = False
) -> Iterator[SparkSession]:
    """Give a session in which a user's mistake that an executor finds is raised as it is on the driver."""
    chosen = {f"spark.{key.removeprefix('spark.')}": _text(value) for key, value in flatten(dict(own_settings)).items()}
    # Spark itself opens only the store. Dumps, layers and photos are read from Python.
    on_s3 = store is not None and store.root.protocol == "s3"
    spark = spark or SparkSession.getActiveSession() or start_session(chosen, on_s3, brief)
    with memory_explained():
        silence_sedona()
        if on_s3 and not jar_of(S3A):
            packages = ",".join(jvm.S3_PACKAGES[jvm.spark_line(spark.version)])
            raise InputError(f"This Spark session has no jars for S3. Start Spark with --packages {packages}.")
        changeable = {
            key: value for key, value in chosen.items() if spark.conf.isModifiable(key) or key.startswith(OWN_SETTINGS)
        }
        with _mistakes_explained(), settings(spark, changeable):
            if store is not None:
                check_executors_reach(spark, store.root)
            yield spark


def check_executors_reach(spark: SparkSession, root: UPath) -> None:
    """A folder serves a cluster only if it is on a shared disk. Otherwise each executor would write to its own."""
    context = spark.sparkContext
    is_one_process = re.fullmatch(r"local(\[.*])?", str(context.master))
    if is_one_process or not files.is_local(root) or not (job := running_job()):
        return
    lease = job.lease.path.path
    probes = min(context.defaultParallelism, MOST_PROBES)
    if not all(context.parallelize([lease] * probes, probes).map(os.path.exists).collect()):
        raise InputError(
            f"{root}: this folder is on the driver's own disk, and the executors of {context.master} cannot see it. "
            "Give --store an s3:// address, or a folder that every executor has mounted."
        )


@contextmanager
def _mistakes_explained() -> Iterator[None]:
    try:
        yield
    except (Py4JJavaError, PySparkException) as error:
        if found := WORKER_INPUT_ERROR.search(str(error)):
            raise InputError(found[1].strip()) from None
        if found := UNREADABLE.search(str(error)):
            raise DamagedFile(unquote(found[1] or found[2]).removeprefix("file://"), "Spark cannot read it") from None
        if os.strerror(errno.ENOSPC) in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        raise


def enable_sedona(spark: SparkSession) -> None:
    """Register Sedona's functions and joins."""
    packages = ",".join(jvm.sedona_packages(spark.version))
    fix = f"Start Spark with --packages {packages}, or with the line that `divshift submit` prints."
    if not (jar := jar_of(SEDONA_KRYO)):
        raise InputError(f"Sedona's jar is not on this Spark session's class path. {fix}")
    jvm.check_sedona_matches(jar, spark.version)
    try:
        with memory_explained():
            if not spark._jsparkSession.catalog().functionExists("ST_Point"):
                # Sedona's Python wrapper makes this same call, after three seconds of imports.
                java().org.apache.sedona.spark.SedonaContext.create(spark._jsparkSession, "python")
    except Py4JJavaError as error:
        cause = first_line(Exception(error.java_exception.toString()))
        raise InputError(f"Sedona's jar does not match Spark {spark.version} ({cause}). {fix}") from None


@contextmanager
def settings(spark: SparkSession, values: Mapping[str, Any], unless_set: bool = False) -> Iterator[None]:
    """Change a session's settings for a while. It may be the caller's, so they are put back."""
    before = {key: spark.conf.get(key, None) for key in values}
    before = {key: value for key, value in before.items() if value is None or not unless_set}
    for key in before:
        spark.conf.set(key, _text(values[key]))
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, value)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

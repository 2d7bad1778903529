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

from divshift.config import Config
from divshift.config_file import flatten
from divshift.errors import DamagedFile, InputError, first_line
from divshift.jobs.spark import jvm
from divshift.jobs.spark.launch import S3A, SEDONA_KRYO, jar_of, java, silence_sedona, start_session
from divshift.jobs.spark.memory import memory_explained
from divshift.store import Store

ROWS_PER_TASK = 600_000
SIZED = "spark.divshift.shufflePartitions"
# Our message, as it stands at the end of a Python worker's traceback.
WORKER_INPUT_ERROR = re.compile(
    r"divshift\.[\w.]+\.(?:InputError|DamagedFile|MissingColumns): (.*?)(?:\n\n|\n\tat |\Z)", re.DOTALL
)
UNREADABLE = re.compile(
    r"(\S+\.parquet) is not a Parquet file|Could not read footer for file: (?:\S*path=)?(\S+\.parquet)"
)


@contextmanager
def spark_session(
    config: Config, store: Store | None, spark: SparkSession | None = None, brief: bool = False
) -> Iterator[SparkSession]:
    """A session, in which a user's mistake that an executor finds is raised as it is on the driver."""
    chosen = {f"spark.{key.removeprefix('spark.')}": _text(value) for key, value in flatten(config.spark).items()}
    # Spark itself opens only the store. Dumps, layers and photos are read from Python.
    on_s3 = store is not None and store.root.protocol == "s3"
    spark = spark or SparkSession.getActiveSession() or start_session(chosen, on_s3, brief)
    with memory_explained():
        silence_sedona()
        if on_s3 and not jar_of(S3A):
            packages = ",".join(jvm.S3_PACKAGES[jvm.spark_line(spark.version)])
            raise InputError(f"This Spark session has no jars for S3. Start Spark with --packages {packages}.")
        changeable = {key: value for key, value in chosen.items() if spark.conf.isModifiable(key)}
        with _mistakes_explained(), settings(spark, changeable):
            yield spark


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
    fix = f"Start Spark with --packages {','.join(jvm.sedona_packages(spark.version))}."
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
            spark.conf.unset(key) if value is None else spark.conf.set(key, value)


@contextmanager
def sized_for(spark: SparkSession, amount: float, per_task: float) -> Iterator[None]:
    """Shuffle into as many tasks as the work needs, unless the user has chosen a number."""
    cores = spark.sparkContext.defaultParallelism
    tasks = cores * (int(amount / per_task / cores) + 1)
    # Adaptive planning would broadcast tables that grow with the dump, and it adds a job per shuffle.
    values = {
        "spark.sql.adaptive.enabled": False,
        "spark.sql.autoBroadcastJoinThreshold": -1,
        "spark.sql.requireAllClusterKeysForCoPartition": False,
    }
    # The outer call's number is not the user's choice.
    ours = spark.conf.get(SIZED, None) == spark.conf.get("spark.sql.shuffle.partitions", None)
    sizing = {"spark.sql.shuffle.partitions": tasks, SIZED: tasks} if ours else {}
    with settings(spark, values, unless_set=True), settings(spark, sizing):
        yield


def shuffle_tasks(spark: SparkSession) -> int:
    return int(str(spark.conf.get("spark.sql.shuffle.partitions")))


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

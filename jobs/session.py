"""One Spark session a command: the caller's, spark-submit's, or a quiet local one."""

import errno
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from divshift import files, progress, s3
from divshift.config import Config
from divshift.config_file import flatten
from divshift.errors import InputError, first_line
from divshift.jobs import jvm
from divshift.store import Store

SEDONA_KRYO = "org.apache.sedona.core.serde.SedonaKryoRegistrator"
S3A = "org.apache.hadoop.fs.s3a.S3AFileSystem"
# A job of a few seconds is over before the JVM's optimising compiler has paid for itself.
BRIEF = "-XX:TieredStopAtLevel=1"
SIZED = "spark.divshift.shufflePartitions"
# Our message, as it stands at the end of a Python worker's traceback.
WORKER_INPUT_ERROR = re.compile(r"divshift\.errors\.InputError: (.*?)(?:\n\n|\n\tat |\Z)", re.DOTALL)


@contextmanager
def spark_session(
    config: Config, store: Store | None, spark: SparkSession | None = None, brief: bool = False
) -> Iterator[SparkSession]:
    """A session, in which a user's mistake that an executor finds is raised as it is on the driver."""
    chosen = {f"spark.{key.removeprefix('spark.')}": _text(value) for key, value in flatten(config.spark).items()}
    # Spark itself opens only the store. Dumps, layers and photos are read from Python.
    on_s3 = store is not None and store.root.protocol == "s3"
    spark = spark or SparkSession.getActiveSession() or start_session(chosen, on_s3, brief)
    if on_s3 and not _has_class(S3A):
        packages = ",".join(jvm.S3_PACKAGES[jvm.spark_line(spark.version)])
        raise InputError(f"This Spark session has no jars for S3. Start Spark with --packages {packages}.")
    changeable = {key: value for key, value in chosen.items() if spark.conf.isModifiable(key)}
    try:
        with settings(spark, changeable):
            yield spark
    except (Py4JJavaError, PySparkException) as error:
        if found := WORKER_INPUT_ERROR.search(str(error)):
            raise InputError(found[1].strip()) from None
        if os.strerror(errno.ENOSPC) in str(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        raise


def start_session(chosen: Mapping[str, str] | None = None, on_s3: bool = False, brief: bool = False) -> SparkSession:
    with progress.step("Starting Spark"):
        # spark-submit starts the JVM first, and tells Python where it is.
        if "PYSPARK_GATEWAY_PORT" not in os.environ and SparkContext._gateway is None:
            _launch_jvm(_properties("spark-local") | dict(chosen or {}), brief)
        SparkContext._ensure_initialized()
        conf = SparkConf().setAll(list((chosen or {}).items()))
        if conf.get("spark.submit.deployMode", "client") == "client":
            version = _java().org.apache.spark.package.SPARK_VERSION()
            if not _has_class(SEDONA_KRYO):
                _add_jars(conf, jvm.sedona_jars(version))
            if on_s3 and not _has_class(S3A):
                _add_jars(conf, jvm.s3_jars(version))
        defaults = _properties("spark") | s3.spark_settings()
        defaults |= {"spark.kryo.registrator": SEDONA_KRYO} if _has_class(SEDONA_KRYO) else {}
        for key, value in defaults.items():
            conf.setIfMissing(key, value)
        return SparkSession.builder.config(conf=conf).getOrCreate()


def enable_sedona(spark: SparkSession) -> None:
    """Register Sedona's functions and joins, without its usage ping."""
    fix = f"Start Spark with --packages {','.join(jvm.sedona_packages(spark.version))}."
    if not _has_class(SEDONA_KRYO):
        raise InputError(f"Sedona's jar is not on this Spark session's class path. {fix}")
    _java().System.setProperty("SCARF_NO_ANALYTICS", "true")
    try:
        if not spark._jsparkSession.catalog().functionExists("ST_Point"):
            # Sedona's Python wrapper makes this same call, after three seconds of imports.
            _java().org.apache.sedona.spark.SedonaContext.create(spark._jsparkSession, "python")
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


def log_file() -> Path:
    return Path(files.machine_cache().path, "spark.log")


def _launch_jvm(conf: dict[str, str], brief: bool) -> None:
    java = jvm.java_home()
    os.environ |= {"JAVA_HOME": str(java), "SCARF_NO_ANALYTICS": "true"}
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    jars = [str(jar) for jar in jvm.sedona_jars()]
    logging = Path(str(package_files("divshift.conf") / "log4j2.properties")).as_uri()
    options, archive = [f"-Dlog4j2.configurationFile={logging}"], jvm.class_archive(java, jvm.sedona_jars())
    options += [BRIEF] * brief
    if archive.exists():
        options.append(f'-XX:SharedArchiveFile="{archive}"')
    additions = [
        ("spark.driver.extraClassPath", os.pathsep, jars),
        ("spark.driver.extraJavaOptions", " ", options),
        ("spark.jars", ",", [] if conf["spark.master"].startswith("local") else jars),
    ]
    for key, separator, values in additions:
        conf[key] = separator.join(filter(None, [*values, conf.get(key)]))
    # Hadoop's own chain of credentials leaves out profiles, which the Python side honours.
    conf.setdefault("spark.hadoop.fs.s3a.aws.credentials.provider", jvm.AWS_CREDENTIALS[jvm.spark_line()])
    with _output_to(log_file()):
        SparkContext._ensure_initialized(conf=SparkConf(loadDefaults=False).setAll(list(conf.items())))


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """The JVM keeps the streams that it is born with, so its noise goes to the log for good."""
    log.parent.mkdir(parents=True, exist_ok=True)
    terminal = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        with log.open("wb") as file:
            for stream in terminal:
                os.dup2(file.fileno(), stream)
        yield
    finally:
        for stream, copy in terminal.items():
            os.dup2(copy, stream)
            os.close(copy)


def _add_jars(conf: SparkConf, jars: list[Path]) -> None:
    """Do what `--jars` does, for a spark-submit that was not given Sedona's."""
    for jar in jars:
        _java().Thread.currentThread().getContextClassLoader().addURL(_java().java.net.URL(jar.as_uri()))
    conf.set("spark.jars", ",".join(filter(None, [conf.get("spark.jars"), *map(Path.as_uri, jars)])))


def _java() -> Any:
    return SparkContext._jvm


def _has_class(name: str) -> bool:
    return (
        _java().Thread.currentThread().getContextClassLoader().getResource(f"{name.replace('.', '/')}.class")
        is not None
    )


def _properties(name: str) -> dict[str, str]:
    lines = package_files("divshift.conf").joinpath(f"{name}.properties").read_text("utf-8").splitlines()
    return dict(line.split(" ", 1) for line in lines if line and not line.startswith("#"))


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)

"""Starts Spark: a quiet local JVM, or a session in the one that spark-submit started."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession
from upath import UPath

from divshift import progress
from divshift.errors import InputError
from divshift.io import files, s3
from divshift.jobs.spark import jvm
from divshift.jobs.spark.memory import memory_explained, own_jvm
from divshift.jobs.spark.resources import affordable_cores
from divshift.store import own_files
from divshift.store.jobs import running_job

SEDONA_KRYO = "org.apache.sedona.core.serde.SedonaKryoRegistrator"
S3A = "org.apache.hadoop.fs.s3a.S3AFileSystem"
CREDENTIALS = "fs.s3a.aws.credentials.provider"
LOGS_KEPT = 50
# A job of a few seconds is over before the JVM's optimising compiler has paid for itself.
BRIEF = "-XX:TieredStopAtLevel=1"


def start_session(chosen: Mapping[str, str] | None = None, on_s3: bool = False, brief: bool = False) -> SparkSession:
    files.check_cache_writable()
    with progress.step("Starting Spark"), _own_signals(), memory_explained():
        # spark-submit starts the JVM first, and tells Python where it is.
        if "PYSPARK_GATEWAY_PORT" not in os.environ and SparkContext._gateway is None:
            local = {"spark.master": f"local[{affordable_cores()}]"} | _properties("spark-local")
            _launch_jvm(local | dict(chosen or {}), on_s3, brief)
        SparkContext._ensure_initialized()
        silence_sedona()
        conf = SparkConf().setAll(list((chosen or {}).items()))
        version = java().org.apache.spark.package.SPARK_VERSION()
        defaults = _properties("spark") | s3.spark_settings()
        # Spark makes this folder as soon as it looks up a function, by default in the working one.
        defaults["spark.sql.warehouse.dir"] = files.spark_url(files.machine_cache() / "warehouse")
        defaults |= {"spark.kryo.registrator": SEDONA_KRYO} if jar_of(SEDONA_KRYO) else {}
        # Hadoop's own chain of credentials leaves out profiles and service accounts, which the Python side honours.
        if _hadoop_default(CREDENTIALS):
            defaults[f"spark.hadoop.{CREDENTIALS}"] = jvm.AWS_CREDENTIALS[jvm.spark_line(version)]
        for key, value in defaults.items():
            conf.setIfMissing(key, value)
        with _environment(PYSPARK_PYTHON=os.environ.get("PYSPARK_PYTHON", sys.executable)):
            return SparkSession.builder.config(conf=conf).getOrCreate()


def silence_sedona() -> None:
    """It sends a usage ping as it is loaded, which a cluster may do for every session."""
    java().System.setProperty("SCARF_NO_ANALYTICS", "true")


def _hadoop_default(key: str) -> bool:
    """Whether the cluster's core-site.xml leaves it alone."""
    return set(java().org.apache.hadoop.conf.Configuration().getPropertySources(key) or ()) <= {"core-default.xml"}


def _new_log() -> Path:
    """For the JVM, named after the job that starts it. It stays on this machine, since it may quote any setting."""
    folder = Path(files.machine_cache().path, "logs")
    job = running_job()
    folder.mkdir(exist_ok=True)
    for old in own_files.folders(UPath(folder), rf"({own_files.JOB}|\d{{8}}T\d{{12}})\.log")[:-LOGS_KEPT]:
        files.remove(old)
    return folder / f"{job.name if job else f'{datetime.now(UTC):%Y%m%dT%H%M%S%f}'}.log"


@contextmanager
def _own_signals() -> Iterator[None]:
    """PySpark takes Ctrl-C over. A handler that the program has chosen is put back."""
    before = signal.getsignal(signal.SIGINT)
    yield
    if before is not signal.default_int_handler and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, before)


def _launch_jvm(conf: dict[str, str], on_s3: bool, brief: bool) -> None:
    home = jvm.java_home()
    jars = [str(jar) for jar in jvm.sedona_jars()]
    logging = Path(str(package_files("divshift.conf") / "log4j2.properties")).as_uri()
    options = [f"-Dlog4j2.configurationFile={logging}"]
    archive = jvm.class_archive(home, list(map(Path, jars)))
    is_local = conf["spark.master"] == "local" or conf["spark.master"].startswith("local[")
    # Those for S3 stay off the class path, which the archive of classes must match.
    shipped = [*([] if is_local else jars), *map(str, jvm.s3_jars() if on_s3 else ())]
    if is_local:
        conf = _properties("spark-allocators") | conf
    options += [BRIEF] if brief else []
    if archive.exists():
        options.append(f'-XX:SharedArchiveFile="{archive}"')
    additions = [
        ("spark.driver.extraClassPath", os.pathsep, jars),
        ("spark.driver.extraJavaOptions", " ", options),
        ("spark.jars", ",", shipped),
    ]
    for key, separator, values in additions:
        conf[key] = separator.join(filter(None, [*values, conf.get(key)]))
    log = own_jvm.log = _new_log()
    try:
        with memory_explained(), _output_to(log), _environment(JAVA_HOME=str(home)):
            SparkContext._ensure_initialized(conf=SparkConf(loadDefaults=False).setAll(list(conf.items())))
    except PySparkRuntimeError:
        raise InputError(f"Spark did not start. Check the config's spark settings. {log} has its reasons.") from None


@contextmanager
def _environment(**values: str) -> Iterator[None]:
    """PySpark reads these as it starts, and takes them in no other way. They are put back at once."""
    before = {key: os.environ[key] for key in values.keys() & os.environ.keys()}
    os.environ.update(values)
    try:
        yield
    finally:
        for key in values:
            del os.environ[key]
        os.environ.update(before)


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    """The JVM keeps the streams that it is born with, so its noise goes to the log for good."""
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


def java() -> Any:
    return SparkContext._jvm


def jar_of(name: str) -> str | None:
    """Where a class would be loaded from."""
    found = java().Thread.currentThread().getContextClassLoader().getResource(f"{name.replace('.', '/')}.class")
    return None if found is None else found.toString()


def _properties(name: str) -> dict[str, str]:
    lines = package_files("divshift.conf").joinpath(f"{name}.properties").read_text("utf-8").splitlines()
    return dict(line.split(" ", 1) for line in lines if line and not line.startswith("#"))

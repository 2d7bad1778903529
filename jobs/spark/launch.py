"""Starts Spark: a quiet local JVM, or a session in the one that spark-submit started."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.resources import files as package_files
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession

from divshift import progress
from divshift.errors import InputError
from divshift.io import files, s3
from divshift.jobs.spark import jvm

SEDONA_KRYO = "org.apache.sedona.core.serde.SedonaKryoRegistrator"
S3A = "org.apache.hadoop.fs.s3a.S3AFileSystem"
# A job of a few seconds is over before the JVM's optimising compiler has paid for itself.
BRIEF = "-XX:TieredStopAtLevel=1"


def start_session(chosen: Mapping[str, str] | None = None, on_s3: bool = False, brief: bool = False) -> SparkSession:
    with progress.step("Starting Spark"):
        # spark-submit starts the JVM first, and tells Python where it is.
        if "PYSPARK_GATEWAY_PORT" not in os.environ and SparkContext._gateway is None:
            _launch_jvm(_properties("spark-local") | dict(chosen or {}), brief)
        SparkContext._ensure_initialized()
        conf = SparkConf().setAll(list((chosen or {}).items()))
        if conf.get("spark.submit.deployMode", "client") == "client":
            version = java().org.apache.spark.package.SPARK_VERSION()
            if not jar_of(SEDONA_KRYO):
                _add_jars(conf, jvm.sedona_jars(version))
            if on_s3 and not jar_of(S3A):
                _add_jars(conf, jvm.s3_jars(version))
        defaults = _properties("spark") | s3.spark_settings()
        # Spark makes this folder as soon as it looks up a function, by default in the working one.
        defaults["spark.sql.warehouse.dir"] = files.spark_url(files.machine_cache() / "warehouse")
        defaults |= {"spark.kryo.registrator": SEDONA_KRYO} if jar_of(SEDONA_KRYO) else {}
        for key, value in defaults.items():
            conf.setIfMissing(key, value)
        with _environment(PYSPARK_PYTHON=os.environ.get("PYSPARK_PYTHON", sys.executable)):
            return SparkSession.builder.config(conf=conf).getOrCreate()


def log_file() -> Path:
    return Path(files.machine_cache().path, "spark.log")


def _launch_jvm(conf: dict[str, str], brief: bool) -> None:
    home = jvm.java_home()
    jars = [str(jar) for jar in jvm.sedona_jars()]
    logging = Path(str(package_files("divshift.conf") / "log4j2.properties")).as_uri()
    options, archive = [f"-Dlog4j2.configurationFile={logging}"], jvm.class_archive(home, list(map(Path, jars)))
    options += ["-DSCARF_NO_ANALYTICS=true", *([BRIEF] if brief else [])]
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
    try:
        with _output_to(log_file()), _environment(JAVA_HOME=str(home)):
            SparkContext._ensure_initialized(conf=SparkConf(loadDefaults=False).setAll(list(conf.items())))
    except PySparkRuntimeError:
        raise InputError(
            f"Spark did not start. Check the config's spark settings. {log_file()} has its reasons."
        ) from None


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
        java().Thread.currentThread().getContextClassLoader().addURL(java().java.net.URL(jar.as_uri()))
    conf.set("spark.jars", ",".join(filter(None, [conf.get("spark.jars"), *map(Path.as_uri, jars)])))


def java() -> Any:
    return SparkContext._jvm


def jar_of(name: str) -> str | None:
    """Where a class would be loaded from."""
    found = java().Thread.currentThread().getContextClassLoader().getResource(f"{name.replace('.', '/')}.class")
    return None if found is None else found.toString()


def _properties(name: str) -> dict[str, str]:
    lines = package_files("divshift.conf").joinpath(f"{name}.properties").read_text("utf-8").splitlines()
    return dict(line.split(" ", 1) for line in lines if line and not line.startswith("#"))

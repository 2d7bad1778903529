"""Finds Java, and fetches the jars that Spark lacks."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from divshift import identity, progress
from divshift.errors import NO_MEMORY_LEFT, InputError, OutOfMemory
from divshift.io import files

SEDONA = "1.8.0"
GEOTOOLS = "org.datasyslab:geotools-wrapper:1.8.0-33.1"
JAVA_FOR_SPARK = {"3.5": (8, 11, 17), "4.0": (17, 21)}
# The versions that go with the Hadoop inside each Spark.
S3_PACKAGES = {
    "3.5": ["org.apache.hadoop:hadoop-aws:3.3.4", "com.amazonaws:aws-java-sdk-bundle:1.12.262"],
    "4.0": ["org.apache.hadoop:hadoop-aws:3.4.1", "software.amazon.awssdk:bundle:2.24.6"],
}
AWS_CREDENTIALS = {
    "3.5": "com.amazonaws.auth.DefaultAWSCredentialsProviderChain",
    "4.0": "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
}
SCALA_FOR_SPARK = {"3.5": "2.12", "4.0": "2.13"}
COMPLAINT_WORDS = 25


def spark_line(spark_version: str | None = None) -> str:
    """Spark's version as Sedona names it, such as 4.0."""
    line = ".".join((spark_version or version("pyspark")).split(".")[:2])
    if line not in JAVA_FOR_SPARK:
        raise InputError(f"Spark {line} is not supported. Use Spark {' or '.join(JAVA_FOR_SPARK)}.")
    return line


def spark_home() -> Path:
    spec = find_spec("pyspark")
    assert spec and spec.origin
    return Path(os.environ.get("SPARK_HOME") or Path(spec.origin).parent)


def java_home() -> Path:
    """The first Java that Spark can use: JAVA_HOME's, the one that ./run installs, or the one on the PATH."""
    supported = JAVA_FOR_SPARK[spark_line()]
    homes = [os.environ.get("JAVA_HOME"), Path(sys.prefix, "java")]
    found = [*(shutil.which(Path(home, "bin", "java")) for home in homes if home), shutil.which("java")]
    unsuitable = ""
    for java in filter(None, found):
        answer = _ask_version(Path(java), "-XshowSettings:properties")
        properties = dict(re.findall(r"(java\.[\w.]+) = (.*)", answer.stdout))
        major = properties.get("java.specification.version", "").removeprefix("1.")
        if major in map(str, supported):
            return Path(properties["java.home"])
        if not major and NO_MEMORY_LEFT.search(answer.stdout):
            raise OutOfMemory(
                f"{java} has too little memory to start. Give the machine or container more, or raise `ulimit -v`."
            )
        complaint = " ".join(answer.stdout.split()[:COMPLAINT_WORDS]) or f"exit status {answer.returncode}"
        fault = f"is Java {major}" if major else f"does not start: {complaint}"
        unsuitable = unsuitable or f" ({java} {fault})"
    raise InputError(
        f"Spark needs Java {' or '.join(map(str, supported))}, and none was found{unsuitable}. "
        "Install it (for example `apt-get install openjdk-17-jre-headless`), or point JAVA_HOME at it."
    )


def has_java() -> bool:
    """Whether there is no need to install one. A Java that is short of memory is there all the same."""
    try:
        java_home()
    except (InputError, OutOfMemory) as error:
        return isinstance(error, OutOfMemory)
    return True


def can_record_classes(home: Path) -> bool:
    """Java 11 lacks the option, and a later one needs the base archive that some builds leave out."""
    return _ask_version(home / "bin/java", "-Xshare:on", "-XX:ArchiveClassesAtExit=probe.jsa").returncode == 0


def _ask_version(java: Path, *options: str) -> subprocess.CompletedProcess[str]:
    # A Java that crashes leaves a report in its working folder.
    with tempfile.TemporaryDirectory() as folder:
        command = [str(java.absolute()), *options, "-version"]
        return subprocess.run(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
        )


def sedona_packages(spark_version: str | None = None) -> list[str]:
    line = spark_line(spark_version)
    return [f"org.apache.sedona:sedona-spark-shaded-{line}_{SCALA_FOR_SPARK[line]}:{SEDONA}", GEOTOOLS]


def sedona_jars(spark_version: str | None = None) -> list[Path]:
    """Sedona's jars: those named in DIVSHIFT_SEDONA_JARS, or else the default ones."""
    if chosen := os.environ.get("DIVSHIFT_SEDONA_JARS"):
        jars = [Path(jar).resolve() for jar in chosen.split(",")]
        if missing := [jar for jar in jars if not jar.is_file()]:
            raise InputError(f"{missing[0]}: there is no such jar. Correct DIVSHIFT_SEDONA_JARS.")
        check_sedona_matches(chosen, spark_version)
        return jars
    return fetch_jars(sedona_packages(spark_version))


def check_sedona_matches(jar: str, spark_version: str | None) -> None:
    """A jar for another Spark fails in ways that say nothing of the cause, so its name is read first."""
    line = spark_line(spark_version)
    found = re.search(r"sedona-spark(?:-shaded)?-(\d\.\d)_[^/!,]*", jar)
    if found and found[1] != line:
        raise InputError(
            f"{found[0]} is for Spark {found[1]}, and this is {line}. Use {sedona_packages(spark_version)[0]}."
        )


def s3_jars(spark_version: str | None = None) -> list[Path]:
    return fetch_jars(S3_PACKAGES[spark_line(spark_version)])


def fetch_jars(packages: Sequence[str]) -> list[Path]:
    """Download each jar once. Spark's `--packages` would resolve them again at every start."""
    folder = Path(files.machine_cache().path, "jars")
    jars = []
    for package in packages:
        _, artifact, revision = package.split(":")
        jars.append(folder / f"{artifact}-{revision}.jar")
        if not jars[-1].exists():
            with progress.step(f"Fetching {jars[-1].name}"):
                _fetch_jar(package, jars[-1])
    return jars


def _fetch_jar(package: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    ivy = next(spark_home().glob("jars/ivy-*.jar"))
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        command = [java_home() / "bin" / "java", "-jar", ivy, "-cache", scratch, "-notransitive"]
        command += ["-dependency", *package.split(":"), "-confs", "default", "-types", "jar"]
        command += ["-retrieve", f"{scratch}/[artifact]-[revision].[ext]"]
        subprocess.run(list(map(str, command)), capture_output=True)
        if not Path(scratch, target.name).exists():
            raise InputError(f"{package} could not be downloaded. Check the network, or put its jar at {target}.")
        Path(scratch, target.name).replace(target)


def class_archive(java: Path, jars: Sequence[Path]) -> Path:
    """Where `divshift setup` keeps the classes that a build loads, ready parsed. It halves Spark's start."""
    # The JVM itself goes by the jars' times, and ignores an archive for others.
    inputs = {str(path): path.stat().st_mtime for path in (java / "bin/java", spark_home() / "jars", *jars)}
    return Path(files.machine_cache().path, "classes", f"{identity.digest(inputs)}.jsa")

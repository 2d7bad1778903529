"""Makes the JVM's archive of classes, by recording a small build."""

import tempfile
from pathlib import Path

from pyspark import SparkContext

from divshift.config_file import load_config
from divshift.io import files
from divshift.jobs.build import build
from divshift.jobs.spark import jvm
from divshift.jobs.spark.launch import start_session
from divshift.store import Store
from divshift.synthetic import World, generate


def archive_classes() -> None:
    """This ends the JVM, which writes the archive as it exits. A Java that cannot record one goes without."""
    java = jvm.java_home()
    archive = jvm.class_archive(java, jvm.sedona_jars())
    if archive.exists() or jvm.java_version(java / "bin/java")[0] < 17:
        return
    archive.parent.mkdir(parents=True, exist_ok=True)
    recording = archive.with_suffix(f".{files.unique_name()}")
    with tempfile.TemporaryDirectory() as folder:
        config = load_config(generate(World(observations=500, species=4), Path(folder), photos=False))
        spark = start_session({"spark.driver.extraJavaOptions": f'-XX:ArchiveClassesAtExit="{recording}"'})
        build(config, Store(Path(folder, "store")), spark)
        spark.stop()
    process = SparkContext._gateway.proc  # type: ignore[union-attr]
    process.stdin.close()
    if process.wait() == 0 and recording.exists():
        recording.replace(archive)
    recording.unlink(missing_ok=True)

"""Does ahead of time what would slow the first command down."""

import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

from divshift import progress
from divshift.config import Training
from divshift.config_file import load_config, read_preset
from divshift.errors import first_line
from divshift.io import files


def setup() -> None:
    """Fetch Sedona's jars and the default weights ahead of their first use, and make Spark start faster."""
    if find_spec("rasterio"):  # Not pyspark, which Petastorm brings to the training side too.
        _prepare_spark()
    if find_spec("timm"):
        from divshift.training.models import create_model

        training = Training(**read_preset("nawc")["training"])
        with progress.step(f"Fetching {training.model}"):
            create_model(training, 0, pretrained=True)


def _prepare_spark() -> None:
    from divshift.jobs.spark import jvm

    java = jvm.java_home()
    archive = jvm.class_archive(java, jvm.sedona_jars())
    if archive.exists():
        return
    if not jvm.can_record_classes(java):
        progress.say(f"The Java in {java} cannot record its classes, so Spark will start a few seconds slower.")
        return
    try:
        with progress.step("Recording a small build, so that Spark starts faster"), progress.silenced():
            _record_classes(archive)
    except Exception as error:  # Everything works without the archive, whatever kept it from being made.
        progress.say(f"No build was recorded, so Spark will start a few seconds slower. {first_line(error)}.")


def _record_classes(archive: Path) -> None:
    """This ends the JVM, which writes the archive as it exits."""
    from pyspark import SparkContext

    from divshift.jobs.build import build
    from divshift.jobs.spark.launch import start_session
    from divshift.store import Store
    from divshift.synthetic import World, generate

    archive.parent.mkdir(parents=True, exist_ok=True)
    recording = archive.with_suffix(f".{files.unique_name()}")
    try:
        with tempfile.TemporaryDirectory() as folder:
            config = load_config(generate(World(observations=500, species=4), Path(folder), photos=False))
            spark = start_session({"spark.driver.extraJavaOptions": f'-XX:ArchiveClassesAtExit="{recording}"'})
            build(config, Store(Path(folder, "store")), spark)
            spark.stop()
        _end(SparkContext._gateway.proc)  # type: ignore[union-attr]
        recording.replace(archive)
    finally:
        recording.unlink(missing_ok=True)


def _end(process: subprocess.Popen[bytes]) -> None:
    process.communicate()  # Spark's JVM exits when its input is closed.
    if process.returncode:
        raise ChildProcessError(f"Java exited with status {process.returncode}")

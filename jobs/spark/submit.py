"""Packs what executors need, and words the spark-submit command that ships it."""

import os
import re
import sys
import tarfile
from collections.abc import Sequence
from importlib.metadata import Distribution, distribution
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import divshift
from divshift import identity, progress
from divshift.errors import InputError, suggest
from divshift.io import files, s3
from divshift.jobs.spark import jvm

JOBS = ("build", "audit", "photos", "refresh", "patches", "import-nawc", "import-plantclef")
# Spark brings the first two itself. The rest are never imported on an executor.
NOT_SHIPPED = {"pyspark", "py4j", "apache-sedona", "matplotlib", "typer", "jinja2", "scipy"}
IN_IMAGE = "local:///opt/divshift/jobs"


def submit_command(master: str, job: str, arguments: Sequence[str], image: str | None, executors: int) -> list[str]:
    if job not in JOBS:
        raise InputError(f"There is no Spark job {job}. {suggest(job, JOBS)}")
    script = f"{job.replace('-', '_')}.py"
    settings = {"spark.executor.memory": "4g", "spark.driver.memory": "4g"}
    if master.startswith(("yarn", "k8s://")):
        # Python's workers keep their rows outside the JVM's heap. By default, YARN gives 8 GB and 4 cores at most.
        sizes = {"memory": "2g", "memoryOverhead": "6g", "cores": "4", "instances": str(executors)}
        settings |= {f"spark.executor.{key}": value for key, value in sizes.items()}
    options: list[str] = []
    if master.startswith("k8s://"):
        if not image:
            raise InputError("Kubernetes needs --image, built from docker/spark.Dockerfile.")
        settings["spark.kubernetes.container.image"] = image
        settings["spark.driver.memoryOverhead"] = "2g"
        settings |= {"spark.kubernetes.driverEnv.AWS_ENDPOINT_URL": server} if (server := s3.endpoint()) else {}
        options = ["--deploy-mode", "cluster"]
        script = f"{IN_IMAGE}/{script}"
    else:
        on_s3 = any(re.search("s3a?://", word) for word in (*arguments, os.environ.get("DIVSHIFT_STORE", "")))
        jars = jvm.sedona_jars() + (jvm.s3_jars() if on_s3 else [])
        settings |= {"spark.executorEnv.PYTHONPATH": "libraries", "spark.pyspark.driver.python": sys.executable}
        settings["spark.pyspark.python"] = "python{}.{}".format(*sys.version_info)
        options = ["--jars", ",".join(map(str, jars)), "--archives", f"{pack_libraries()}#libraries"]
        script = str(Path(__file__).parents[1] / script)
    options += [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
    return ["spark-submit", "--master", master, *options, script, *arguments]


def pack_libraries() -> Path:
    """DivShift and the libraries that it needs, as installed here. Executors then need only the same Python."""
    package = Path(divshift.__file__).parent
    own = {f"divshift/{path.relative_to(package)}": path for path in package.rglob("*.*")}
    own = {name: path for name, path in own.items() if "__pycache__" not in name}
    libraries = _needed(distribution("divshift"), "spark", {})
    versions = {name: library.version for name, library in libraries.items()}
    name = identity.digest(versions, identity.contents(map(files.locate, own.values())))
    archive = Path(files.machine_cache().path, "shipped", f"divshift-{name}.tar")
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        partial = archive.with_suffix(f".{files.unique_name()}")
        theirs = {str(file): Path(file.locate()) for each in libraries.values() for file in each.files or ()}
        with progress.step("Packing libraries"), tarfile.open(partial, "w", dereference=True) as packed:
            for member, path in (own | theirs).items():
                if not member.startswith("..") and path.is_file():
                    packed.add(path, member)
        partial.replace(archive)
    return archive


def _needed(by: Distribution, extra: str, found: dict[str, Distribution]) -> dict[str, Distribution]:
    for requirement in map(Requirement, by.requires or ()):
        name = canonicalize_name(requirement.name)
        if name not in {*NOT_SHIPPED, *found} and (
            not requirement.marker or requirement.marker.evaluate({"extra": extra})
        ):
            found[name] = distribution(name)
            _needed(found[name], "", found)
    return found

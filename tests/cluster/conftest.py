"""A real S3 server and a real Spark cluster, on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import s3fs

from divshift.jobs.spark.jvm import java_home, spark_home
from tests.servers import GBIF_BUCKET, S3_KEY, S3_PORT, S3_SECRET, free_port, wait_for


def kill_family(process):
    with suppress(psutil.NoSuchProcess):
        for member in [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.send_signal(signal.SIGKILL)
    process.wait()


@contextmanager
def running(command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
    process.kill_family = lambda: kill_family(process)
    try:
        yield process
    finally:
        kill_family(process)


@pytest.fixture(scope="session")
def start():
    return running


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    weed = shutil.which("weed") or shutil.which(Path(sys.prefix, "seaweedfs/bin/weed"))
    if not weed:
        pytest.skip("SeaweedFS is not installed; see docs/development.md")
    folder = tmp_path_factory.mktemp("s3")
    identity = {
        "name": "test",
        "credentials": [{"accessKey": S3_KEY, "secretKey": S3_SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    anyone = {"name": "anonymous", "actions": [f"Read:{GBIF_BUCKET}", f"List:{GBIF_BUCKET}"]}
    (folder / "users.json").write_text(json.dumps({"identities": [identity, anyone]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    ports["s3.port"] = S3_PORT
    command = [
        weed,
        "server",
        "-s3",
        f"-dir={folder}",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        f"-s3.config={folder}/users.json",
    ]
    command += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=256", "-volume.max=64"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    url = f"http://127.0.0.1:{ports['s3.port']}"
    with running(command, folder / "log", cwd=folder):
        wait_for(lambda: socket.create_connection(("127.0.0.1", ports["s3.port"])).close() or True)
        client = s3fs.S3FileSystem(key=S3_KEY, secret=S3_SECRET, endpoint_url=url, use_listings_cache=False)
        wait_for(lambda: client.mkdir("bucket") or True)
        yield SimpleNamespace(client=client, port=ports["s3.port"], secret=S3_SECRET)


@pytest.fixture
def cluster(s3, tmp_path):
    """Its workers have a bare Python, with neither DivShift nor its libraries."""
    port, spark_class = free_port(), spark_home() / "bin/spark-class"
    environment = {name: value for name, value in os.environ.items() if name.startswith(("AWS_", "SPARK_LOCAL_IP"))}
    environment |= {"SPARK_HOME": str(spark_home()), "JAVA_HOME": str(java_home()), "HOME": str(tmp_path)}
    environment |= {"PATH": f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"}
    master = f"spark://127.0.0.1:{port}"
    with ExitStack() as stack:

        def daemon(name, *arguments):
            command = [spark_class, *arguments, "--host", "127.0.0.1", "--webui-port", free_port()]
            return stack.enter_context(running(command, tmp_path / f"{name}.log", env=environment, cwd=tmp_path))

        daemon("master", "org.apache.spark.deploy.master.Master", "--port", port)
        wait_for(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        worker = ["org.apache.spark.deploy.worker.Worker", master, "--cores", 1, "--memory", "4g"]
        workers = [daemon(name, *worker, "--work-dir", tmp_path / name) for name in ("first", "second")]
        wait_for(lambda: (tmp_path / "master.log").read_text().count("Registering worker") == 2)
        yield SimpleNamespace(master=master, workers=workers)

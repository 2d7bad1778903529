import os
import signal
import subprocess
import sys

import duckdb
import pytest

from divshift import commands
from divshift.config_file import load_config
from divshift.errors import OutOfMemory
from divshift.jobs.spark.session import spark_session
from divshift.query.sql import query_errors
from tests.inputs import observation, write_inputs


@pytest.fixture
def config(tmp_path):
    return write_inputs(tmp_path, [observation(1)])


@pytest.mark.parametrize(
    ("java_options", "heap", "words"),
    [
        ("-Xmx1000000g", "3g", "java has too little memory to start"),
        ("", "1000000g", "too little memory for Spark"),
        ("", "300m", "Raise spark.driver.memory"),
    ],
)
@pytest.mark.slow
def test_a_java_that_cannot_start_says_so_in_one_line(java_options, heap, words, config, tmp_path):
    """No machine has addresses for a heap of a petabyte, so none of its memory is touched."""
    command = [sys.executable, "-m", "divshift.cli", "build", config, "--store", tmp_path / "store"]
    command += ["--set", f"spark.driver.memory={heap}"]
    environment = os.environ | {"JAVA_TOOL_OPTIONS": java_options}
    refusal = subprocess.run(command, env=environment, capture_output=True, text=True)
    [line] = refusal.stderr.splitlines()
    assert words in line
    assert refusal.returncode == 1


def test_a_full_heap(spark, config):
    java = spark.sparkContext._jvm
    with pytest.raises(OutOfMemory, match=r"Raise spark\.driver\.memory"), spark_session(load_config(config), None):
        java.java.nio.LongBuffer.allocate(2_000_000_000)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (lambda _: os.kill(os.getpid(), signal.SIGKILL), "died, most likely for want of memory"),
        (lambda _: bytearray(1 << 60), "too little memory for Spark"),
    ],
    ids=["killed", "refused"],
)
@pytest.mark.slow
def test_a_worker_without_memory(task, words, spark, config):
    with pytest.raises(OutOfMemory, match=words), spark_session(load_config(config), None):
        spark.sparkContext.parallelize([1], 1).foreach(task)


def test_python_without_memory(cli, monkeypatch):
    monkeypatch.setattr(commands, "setup", lambda: bytearray(1 << 60), raising=False)
    assert cli("setup", code=1).err.startswith("error: There is too little memory.")


def test_a_query_without_memory():
    connection = duckdb.connect(config={"memory_limit": "10MB", "temp_directory": ""})
    with pytest.raises(OutOfMemory, match=r"^The query needs more memory [^\n]*$"), query_errors():
        connection.sql("SELECT list(range) FROM range(10000000)").fetchall()

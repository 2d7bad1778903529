"""Tells when Spark has failed for want of memory, which it says in many ways and places."""

import logging
import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import TimeoutExpired

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.errors import PySparkException

from divshift.errors import NO_MEMORY_LEFT, OutOfMemory

FULL_HEAP = re.compile(
    r"Java heap space|GC overhead limit|SparkOutOfMemoryError|Too small (maximum|initial) heap"
    r"|INVALID_(DRIVER|EXECUTOR)_MEMORY|System memory \d+ must be at least"
)
LOST_WORKER = "Python worker exited unexpectedly"
MORE_HEAP = "Raise spark.driver.memory, or spark.executor.memory on a cluster."
MORE_MEMORY = (
    "Give the machine or container more, raise `ulimit -v`, or ask for less: "
    'lower spark.driver.memory, or set spark.master = "local[1]".'
)
SECONDS_TO_EXIT = 10
# Spark's own exit code, for a task that fills the heap.
FULL_HEAP_EXIT_CODE = 52


@dataclass
class OwnJvm:
    """The JVM that this process started, if it started one."""

    log: Path | None = None


own_jvm = OwnJvm()


@contextmanager
def memory_explained() -> Iterator[None]:
    logged_before = _log_text()
    quiet = _NotFromPy4j()
    logging.root.addFilter(quiet)
    try:
        yield
    except (Py4JError, PySparkException, ConnectionError) as error:
        exit_code = _jvm_exit_code()
        # A JVM that shuts down or hangs up leaves its reasons only in the log.
        account = _text_of(error) + _log_text().removeprefix(logged_before)
        if FULL_HEAP.search(account) or exit_code == FULL_HEAP_EXIT_CODE:
            raise OutOfMemory(f"Spark's Java has too little memory. {MORE_HEAP}") from None
        if NO_MEMORY_LEFT.search(account):
            raise OutOfMemory(f"There is too little memory for Spark. {MORE_MEMORY}") from None
        if LOST_WORKER in account or exit_code == -signal.SIGKILL:
            raise OutOfMemory(f"One of Spark's processes died, most likely for want of memory. {MORE_MEMORY}") from None
        raise
    finally:
        logging.root.removeFilter(quiet)


class _NotFromPy4j(logging.Filter):
    """Py4J prints a traceback for each lost connection, and then raises an error for it as well."""

    def filter(self, record: logging.LogRecord) -> bool:
        return Path(record.pathname).parent.name != "py4j"


def _jvm_exit_code() -> int | None:
    """None while it runs. A JVM stops Spark and drops its connections a moment before it exits."""
    process = getattr(SparkContext._gateway, "proc", None)
    if process is None or _spark_is_up():
        return None
    with suppress(TimeoutExpired):
        process.wait(SECONDS_TO_EXIT)
    return process.returncode


def _spark_is_up() -> bool:
    """One that has not been made yet counts as up, if its JVM answers."""
    context = SparkContext._active_spark_context
    with suppress(Py4JError, ConnectionError):
        if context and context._jsc:
            return not context._jsc.sc().isStopped()
        return bool(SparkContext._jvm and SparkContext._jvm.System.currentTimeMillis())
    return False


def _text_of(error: Exception) -> str:
    """A Java error's text is asked of the JVM, which may be too short of memory to give it."""
    with suppress(Py4JError, ConnectionError):
        return str(error)
    return ""


def _log_text() -> str:
    return own_jvm.log.read_text(errors="replace") if own_jvm.log and own_jvm.log.exists() else ""

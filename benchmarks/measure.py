"""Wall time and memory of whole commands, and the table that compares them."""

import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from divshift.cli.printing import print_table

DIVSHIFT = Path(sys.executable).with_name("divshift")


@dataclass(frozen=True)
class Cost:
    seconds: float
    gigabytes: float | None = None
    output: str = ""


def run(*command: object, **options: object) -> Cost:
    """Memory is the peak over the process and all that it starts, sampled each second."""
    with tempfile.TemporaryFile("w+") as output:
        began = time.perf_counter()
        peak = 0
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output, **options)
        waiter = threading.Thread(target=process.wait)
        waiter.start()
        while waiter.is_alive():
            with suppress(psutil.Error):
                family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            waiter.join(0.1 if time.perf_counter() - began < 3 else 1)
        seconds = time.perf_counter() - began
        output.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{output.read()[-4000:]}")
        return Cost(seconds, peak / 1e9, output.read())


def run_module(module: str, *arguments: object) -> Cost:
    return run(sys.executable, "-m", module, *arguments)


def timed(work: Callable[[], object], repeats: int = 1) -> Cost:
    """The quickest of some calls."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - began)
    return Cost(min(seconds))


def compare(title: str, costs: Mapping[str, Cost], items: int | None = None) -> None:
    """The first is DivShift's, and the others are given as multiples of its time."""
    ours = next(iter(costs.values())).seconds
    rows = [
        (name, cost.seconds, items and round(items / cost.seconds), cost.gigabytes, cost.seconds / ours)
        for name, cost in costs.items()
    ]
    print_table([title, "seconds", "a second", "peak GB", "times DivShift's"], rows)
    print(flush=True)

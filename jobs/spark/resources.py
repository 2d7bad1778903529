"""How much of this machine, or of this container, a local Spark may take."""

import os
from contextlib import suppress
from math import ceil
from pathlib import Path

from divshift.io.threads import usable_cores

# The driver and the JVM, and then each task's Python.
SHARED_BYTES = 3e9
BYTES_PER_CORE = 1.5e9


def affordable_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """As many as it has, or as its memory can feed. A pod with no CPU limit sees all of its node's."""
    cores = usable_cores()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # There is no such limit, or it is "max".
            memory = min(memory, int((cgroup / limit).read_text()))
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (cgroup / name).read_text().split())
            cores = min(cores, ceil(quota / period)) if quota > 0 else cores
    return max(min(cores, int((memory - SHARED_BYTES) / BYTES_PER_CORE)), 1)

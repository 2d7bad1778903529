"""Ends the program in one line when it is told to stop."""

import os
import signal
import sys
from functools import partial
from types import FrameType

SHOW_CURSOR = "\x1b[?25h\n"


def stop_on_signals() -> None:
    # A copy, since the real one leads to a log while the JVM starts.
    stderr = os.dup(2)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, partial(_stop, stderr))


def _stop(stderr: int, number: int, frame: FrameType | None) -> None:
    """Unwinding would wait on Spark. A store is safe from a kill at any moment, and the JVM ends when this does."""
    name = signal.Signals(number).name
    try:
        show_cursor = SHOW_CURSOR if os.isatty(stderr) else ""
        os.write(stderr, f"{show_cursor}Stopped by {name}. Run this again to resume.\n".encode())
        # No job runs unless this is loaded, and loading it now could wait for ever on the interrupted import.
        jobs = sys.modules.get("divshift.store.jobs")
        if jobs and (job := jobs.running_job()):
            job.end(jobs.Outcome.STOPPED, name)
    finally:
        os._exit(128 + number)

"""Downloads one large file, and takes up where it left off."""

import shutil
import time
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import divshift
from divshift import progress
from divshift.errors import InputError, first_line

TIMEOUT_S = 60
# Tries in a row that bring nothing.
ATTEMPTS = 4
FINAL_CODES = (403, 404, 410)
HEADERS = {"User-Agent": f"DivShift/{divshift.__version__}"}


def download(url: str, target: Path) -> None:
    partial = target.with_name(f"{target.name}.partial")
    failures = 0
    partial.parent.mkdir(parents=True, exist_ok=True)
    partial.touch()
    with progress.step(f"Fetching {target.name}", lambda: f"{partial.stat().st_size / 1e6:,.0f} MB"):
        furthest = partial.stat().st_size
        while True:
            try:
                _take_up(url, partial)
                break
            except (OSError, HTTPException) as error:
                failures = 1 if partial.stat().st_size > furthest else failures + 1
                furthest = max(furthest, partial.stat().st_size)
                is_final = isinstance(error, HTTPError) and error.code in FINAL_CODES
                if failures == ATTEMPTS or is_final:
                    raise InputError(f"{url}: {first_line(error)}. Run this again, or save it as {target}.") from None
                time.sleep(0.25 * 2**failures)
    partial.replace(target)
    partial.with_suffix(".version").unlink()


def _take_up(url: str, partial: Path) -> None:
    version = partial.with_suffix(".version")
    size = partial.stat().st_size
    known = version.read_text() if version.exists() else ""
    # With If-Range, a file that has changed is sent whole. Asking from the last byte keeps the range valid.
    resume = {"Range": f"bytes={size - 1}-", "If-Range": known} if size and known else {}
    with urlopen(Request(url, headers=HEADERS | resume), timeout=TIMEOUT_S) as response, partial.open("r+b") as file:
        file.seek(size - 1 if response.status == 206 else 0)
        file.truncate()
        version.write_text(response.headers.get("ETag") or response.headers.get("Last-Modified") or "")
        shutil.copyfileobj(response, file)
        if response.length:
            raise IncompleteRead(b"", response.length)

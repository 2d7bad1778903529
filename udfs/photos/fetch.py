"""Fetches photos over HTTP or from a folder."""

import asyncio
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime

import aiohttp
import uvloop

import divshift
from divshift.config import Photos
from divshift.errors import first_line
from divshift.io import files
from divshift.photos.statuses import Status
from divshift.store import Store
from divshift.udfs.photos.outcomes import Outcome, OutcomeWriter, check_image
from divshift.udfs.photos.pace import LONGEST_PAUSE_S, WINDOW, Pace

FIRST_PAUSE_S = 0.5
SAFE_PATH = re.compile(r"(\w[\w .()-]*/)*[\w-]+\.\w+")


Getter = Callable[[str], Awaitable[Outcome]]


def fetch_photos(wanted: Iterator[tuple[int, str]], source: str, limits: Photos, store: Store) -> Counter[str]:
    """Fetch each (photo id, path below the source). Returns how many ended with each status.

    `limits` are this task's own.
    """
    return uvloop.run(_fetch_all(wanted, source, limits, OutcomeWriter(store, source, limits.size)))


async def _fetch_all(
    wanted: Iterator[tuple[int, str]], source: str, limits: Photos, writer: OutcomeWriter
) -> Counter[str]:
    async def worker(from_source: Getter, from_host: Getter) -> None:
        for photo_id, path in wanted:
            if is_address := "://" in path:
                outcome = _refusal(path, limits.hosts) or await _with_retries(from_host, path, limits)
            elif SAFE_PATH.fullmatch(path):  # It is made from the dump's text, which must not lead anywhere else.
                outcome = await _with_retries(from_source, path, limits)
            else:
                outcome = Outcome(Status.NOT_FOUND, f"{path!r} is not a photo's path")
            writer.add(photo_id, outcome)
            pace.record(failed=is_http and not is_address and outcome.status is not Status.OK)
            if pace.hopeless or pace.sent_away:
                return

    is_http, pace = source.startswith(("http://", "https://")), Pace(limits.max_per_second)
    try:
        async with (
            _http(f"{source.rstrip('/')}/", limits, pace) if is_http else _folder(source, limits, pace) as from_source,
            _http("", limits, Pace(limits.max_per_second_on_hosts)) as from_host,
        ):
            await asyncio.gather(*(worker(from_source, from_host) for _ in range(limits.connections)))
        if pace.hopeless:
            writer.doubt_last(WINDOW + limits.connections)
    finally:
        writer.flush()
    return writer.counts


def _refusal(address: str, hosts: list[str]) -> Outcome | None:
    """The whole authority must be listed, so neither a login nor a port can disguise another host."""
    found = re.match(r"https?://([^/]*)/", address)
    if found and found[1].lower() in map(str.lower, hosts):
        return None
    return Outcome(Status.NOT_ALLOWED, f"photos.hosts does not list {found[1] if found else address!r}")


async def _with_retries(get: Getter, path: str, limits: Photos) -> Outcome:
    outcome = await get(path)
    for retry in range(limits.attempts - 1):
        if outcome.status is not Status.UNAVAILABLE:
            break
        await asyncio.sleep(min(FIRST_PAUSE_S * 2**retry, LONGEST_PAUSE_S))
        outcome = await get(path)
    return outcome


@asynccontextmanager
async def _http(prefix: str, limits: Photos, pace: Pace) -> AsyncIterator[Getter]:
    async def get(path: str) -> Outcome:
        if not await pace.wait_for_turn():
            return Outcome(Status.UNAVAILABLE, "the server asked for a long pause")
        try:
            async with session.get(prefix + path, allow_redirects=False) as response:
                if response.status != 200:
                    await response.content.read(1 << 16)  # Leaves the connection fit for the next request.
                    status = Status.NOT_FOUND if response.status in (403, 404, 410) else Status.UNAVAILABLE
                    if (wait_s := _retry_after(response)) > 0:
                        pace.pause(wait_s)
                    return Outcome(status, f"HTTP {response.status}")
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > limits.max_megabytes * 1e6:
                        return Outcome(Status.TOO_LARGE, f"over {limits.max_megabytes:g} MB")
        except (aiohttp.ClientError, TimeoutError) as error:
            return Outcome(Status.UNAVAILABLE, first_line(error))
        return check_image(bytes(body), limits)

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=limits.timeout_s),
        headers={"User-Agent": f"DivShift/{divshift.__version__}", "Accept-Encoding": "identity"},
        auto_decompress=False,
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:
        yield get


def _retry_after(response: aiohttp.ClientResponse) -> float:
    """The header holds either seconds or a date."""
    value = response.headers.get("Retry-After", "0")
    try:
        return int(value) if value.isdecimal() else parsedate_to_datetime(value).timestamp() - time.time()
    except ValueError:
        return 0


@asynccontextmanager
async def _folder(source: str, limits: Photos, pace: Pace) -> AsyncIterator[Getter]:
    root = files.locate(source)

    def read(path: str) -> Outcome:
        try:
            with root.fs.open(f"{root.path}/{path}", cache_type="none") as file:
                data = file.read(min(file.size, int(limits.max_megabytes * 1e6) + 1))
        except FileNotFoundError:
            return Outcome(Status.NOT_FOUND, "no such file")
        except OSError as error:
            return Outcome(Status.UNAVAILABLE, first_line(error))
        if len(data) > limits.max_megabytes * 1e6:
            return Outcome(Status.TOO_LARGE, f"over {limits.max_megabytes:g} MB")
        return check_image(data, limits)

    async def get(path: str) -> Outcome:
        if not files.is_local(root):
            await pace.wait_for_turn()
        return await asyncio.get_running_loop().run_in_executor(threads, read, path)

    with ThreadPoolExecutor(4 if files.is_local(root) else limits.connections) as threads:
        yield get

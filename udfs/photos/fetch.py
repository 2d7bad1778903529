"""Fetches photos over HTTP or from a folder."""

import asyncio
import re
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from email.utils import parsedate_to_datetime
from functools import cache
from urllib.request import getproxies, proxy_bypass

import aiohttp
import uvloop

import divshift
from divshift.config import Photos
from divshift.errors import first_line
from divshift.io import files
from divshift.photos.checksums import checksum_of
from divshift.photos.statuses import Reply, Status
from divshift.udfs.photos.noticeboard import Share
from divshift.udfs.photos.pace import LONGEST_PAUSE_S, Pace
from divshift.udfs.photos.results import FetchResult, ResultWriter, check_image

FIRST_PAUSE_S = 0.5
WITNESSES = 5
LOGIN = re.compile(r"//[^/\s]*@")
SAFE_PATH = re.compile(r"(\w[\w .()-]*/)*[\w-]+\.\w+")


Getter = Callable[[str], Awaitable[FetchResult]]


def is_http(source: str) -> bool:
    return source.startswith(("http://", "https://"))


def fetch_photos(
    wanted: Iterator[tuple[int, str]],
    source: str,
    limits: Photos,
    writer: ResultWriter,
    known: Sequence[str] = (),
    share: Share | None = None,
) -> bool:
    """Fetch each (photo id, path below the source), at this task's share of the rates in `limits`.

    If nearly all fail, and so do the paths that are `known` to exist, it stops. Returns whether it was sent away.
    """
    pace = Pace(limits.max_per_second, share or Share())
    witnesses = deque(known, WITNESSES)

    async def worker(get: Getter) -> None:
        for photo_id, path in wanted:
            result = await get(path)
            writer.add(photo_id, result)
            if result.status is Status.OK:
                witnesses.append(path)
            pace.record(failed=is_http(source) and "://" not in path and result.status is not Status.OK)
            if pace.hopeless:
                pace.start_anew()
                pace.sent_away |= limits.max_failing < 1 and not await _any_comes(get, witnesses)
            if pace.sent_away:
                return

    async def fetch_all() -> None:
        async with _getter(source, limits, pace) as get:
            await asyncio.gather(*(worker(get) for _ in range(limits.connections)))

    try:
        uvloop.run(fetch_all())
    finally:
        writer.flush()
    return pace.sent_away


def ask_again(paths: Mapping[int, str], source: str, limits: Photos) -> dict[int, Reply]:
    """Ask for a few photos by their ids and paths, and keep none."""

    async def ask() -> list[FetchResult]:
        async with _getter(source, limits, Pace(limits.max_per_second, Share())) as get:
            return await asyncio.gather(*map(get, paths.values()))

    return {
        photo_id: Reply(result.status, checksum_of(result.image) if result.image else None)
        for photo_id, result in zip(paths, uvloop.run(ask()), strict=True)
        if result.status is not Status.NOT_ALLOWED  # It was never asked for.
    }


async def _any_comes(get: Getter, paths: Iterable[str]) -> bool:
    return any(result.status is Status.OK for result in await asyncio.gather(*map(get, list(paths))))


@asynccontextmanager
async def _getter(source: str, limits: Photos, pace: Pace) -> AsyncIterator[Getter]:
    async def get(path: str) -> FetchResult:
        if "://" in path:
            return _refusal(path, limits.hosts) or await _with_retries(from_host, path, limits)
        if SAFE_PATH.fullmatch(path):  # It is made from the dump's text, which must not lead anywhere else.
            return await _with_retries(from_source, path, limits)
        return FetchResult(Status.NOT_FOUND, f"{path!r} is not a photo's path")

    async with (
        _http(f"{source.rstrip('/')}/", limits, pace)
        if is_http(source)
        else _folder(source, limits, pace) as from_source,
        _http("", limits, Pace(limits.max_per_second_on_hosts, pace.share)) as from_host,
    ):
        yield get


@cache
def _proxy(scheme: str, host: str) -> str | None:
    """From HTTPS_PROXY and the like. aiohttp's own way would also send the passwords in ~/.netrc."""
    proxy = None if proxy_bypass(host) else getproxies().get(scheme)
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


def _refusal(address: str, hosts: list[str]) -> FetchResult | None:
    """The whole authority must be listed, so neither a login nor a port can disguise another host."""
    found = re.match(r"https?://([^/]*)/", address)
    if found and found[1].lower() in map(str.lower, hosts):
        return None
    return FetchResult(Status.NOT_ALLOWED, f"photos.hosts does not list {found[1] if found else address!r}")


async def _with_retries(get: Getter, path: str, limits: Photos) -> FetchResult:
    result = await get(path)
    for retry in range(limits.attempts - 1):
        if result.status is not Status.UNAVAILABLE:
            break
        await asyncio.sleep(min(FIRST_PAUSE_S * 2**retry, LONGEST_PAUSE_S))
        result = await get(path)
    return result


@asynccontextmanager
async def _http(prefix: str, limits: Photos, pace: Pace) -> AsyncIterator[Getter]:
    async def get(path: str) -> FetchResult:
        if not await pace.wait_for_turn():
            return FetchResult(Status.UNAVAILABLE, "the server asked for a long pause")
        try:
            scheme, _, host, _ = (prefix + path).split("/", 3)
            proxy = _proxy(scheme.removesuffix(":"), host)
            async with session.get(prefix + path, allow_redirects=False, proxy=proxy) as response:
                if response.status != 200:
                    await response.content.read(1 << 16)  # Leaves the connection fit for the next request.
                    status = Status.NOT_FOUND if response.status in (403, 404, 410) else Status.UNAVAILABLE
                    if (wait_s := _retry_after(response)) > 0:
                        pace.pause(wait_s)
                    return FetchResult(status, f"HTTP {response.status}")
                body = bytearray()
                async for chunk in response.content.iter_any():
                    body += chunk
                    if len(body) > limits.max_megabytes * 1e6:
                        return FetchResult(Status.TOO_LARGE, f"over {limits.max_megabytes:g} MB")
        except (aiohttp.ClientError, TimeoutError) as error:
            return FetchResult(Status.UNAVAILABLE, LOGIN.sub("//", first_line(error)))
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

    def read(path: str) -> FetchResult:
        try:
            with root.fs.open(f"{root.path}/{path}", cache_type="none") as file:
                data = file.read(min(file.size, int(limits.max_megabytes * 1e6) + 1))
        except FileNotFoundError:
            return FetchResult(Status.NOT_FOUND, "no such file")
        except OSError as error:
            return FetchResult(Status.UNAVAILABLE, first_line(error))
        if len(data) > limits.max_megabytes * 1e6:
            return FetchResult(Status.TOO_LARGE, f"over {limits.max_megabytes:g} MB")
        return check_image(data, limits)

    async def get(path: str) -> FetchResult:
        if not files.is_local(root):
            await pace.wait_for_turn()
        return await asyncio.get_running_loop().run_in_executor(threads, read, path)

    with ThreadPoolExecutor(4 if files.is_local(root) else limits.connections) as threads:
        yield get

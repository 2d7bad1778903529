"""The whole `photos` command beside img2dataset, from a loopback server with 50 ms of latency, and the next month.

python -m benchmarks.photos FOLDER_OF_JPEGS
"""

import asyncio
import multiprocessing
import os
import socket
import sys
from pathlib import Path

import polars as pl
import typer
import uvloop
from aiohttp import web

import divshift
from benchmarks import inputs
from benchmarks.measure import DIVSHIFT, compare, run
from divshift.store import Store
from divshift.synthetic import World, generate
from tests.months import month_one, month_two

LATENCY_S = 0.05
# The quickest that img2dataset goes: it does not even check that a photo decodes.
TUNED = "--disable_all_reencoding=True --extract_exif=False --compute_hash=None --output_format=parquet"
# The peer has no limit on its rate either.
NO_LIMIT = "--set=photos.max_per_second=1e9"


def serve(listener: socket.socket, jpegs: list[bytes]) -> None:
    async def photo(request: web.BaseRequest) -> web.Response:
        await asyncio.sleep(LATENCY_S)
        return web.Response(body=jpegs[int(request.path.split("/")[2]) % len(jpegs)])

    async def forever() -> None:
        server = await asyncio.get_running_loop().create_server(web.Server(photo), sock=listener, backlog=4096)
        await server.serve_forever()

    uvloop.run(forever())


def img2dataset() -> Path:
    home = inputs.FOLDER / "img2dataset"
    if not (home / "bin/img2dataset").exists():
        run(sys.executable, "-m", "venv", home)
        run(home / "bin/pip", "install", "img2dataset")
    return home / "bin/img2dataset"


def main(folder: Path, photos: int = 100_000, threads: int = 256) -> None:
    jpegs, listener = inputs.jpegs(folder), socket.create_server(("127.0.0.1", 0))
    address, work = f"http://127.0.0.1:{listener.getsockname()[1]}", inputs.scratch("photos")
    multiprocessing.Process(target=serve, args=(listener, jpegs), daemon=True).start()
    config = generate(World(observations=int(photos / 1.24)), work, photos=False)
    settings = [config, "--store", work / "store", f"--set=source.photos={address}"]
    run(DIVSHIFT, "build", *settings, f"--set=source.dump={month_one(work / 'dump', work / 'one')}")
    query = "SELECT photo_id, ? || '/photos/' || photo_id || '/small.' || extension AS url FROM photos"
    wanted = divshift.open(work / "store").frame(query, [address])
    wanted.write_parquet(work / "urls.parquet")

    options = [
        *TUNED.split(),
        f"--processes_count={os.cpu_count()}",
        f"--thread_count={threads}",
        "--input_format=parquet",
    ]
    command = [img2dataset(), work / "urls.parquet", f"--output_folder={work}/peer", *options]
    costs = {
        "DivShift": run(DIVSHIFT, "photos", "--store", work / "store", NO_LIMIT),
        "img2dataset": run(*command, env=os.environ | {"NO_ALBUMENTATIONS_UPDATE": "1"}),
    }
    print(costs["DivShift"].output)
    served = pl.Series(jpegs).hash().gather(wanted["photo_id"] % len(jpegs)).sort()
    for files, column in (("store/photos/small", "image"), ("peer", "jpg")):
        hashes = pl.scan_parquet(work / files / "*.parquet").select(pl.col(column).hash()).collect(engine="streaming")
        assert hashes.to_series().sort().equals(served), files
    compare(f"{len(wanted):,} photos", costs, len(wanted))

    month = run(DIVSHIFT, "refresh", *settings, f"--set=source.dump={month_two(work / 'dump', work / 'two')}")
    first, second = (
        sum(path.stat().st_size for path in release.shards.glob("**/*.parquet"))
        for release in Store(work / "store").releases()
    )
    print(
        month.output,
        f"The next month takes {month.seconds:.0f} s, and writes {second / first:.1%} of the shards' bytes",
    )


if __name__ == "__main__":
    typer.run(main)

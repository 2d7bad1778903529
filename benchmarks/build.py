"""The whole `build` command beside its peers.

python -m benchmarks.build 80 --peer polars --archive
"""

import shutil
from collections import deque
from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl
import typer

import divshift
from benchmarks import inputs
from benchmarks.measure import DIVSHIFT, compare, run, run_module
from benchmarks.stages import show_stages
from divshift import identity
from divshift.io.files import locate, machine_cache

# Peers measure snapping in another plane, so a point within a metre or so of 5 km can fall either way.
MOST_DIFFERENT = 1e-4


def main(
    millions: float,
    peer: Annotated[list[str] | None, typer.Option(help="polars, duckdb, sedona or pandas. Repeatable.")] = None,
    archive: Annotated[bool, typer.Option(help="Read the tar.gz.")] = False,
    dense: Annotated[bool, typer.Option(help="A dump of which nearly all is kept.")] = False,
    stages: Annotated[bool, typer.Option(help="Show Spark's own figures for each stage.")] = False,
) -> None:
    config = inputs.dump(millions, dense, archive)
    dump, store, events = (
        config.with_name(inputs.ARCHIVE if archive else "dump"),
        *map(inputs.scratch, ("store", "events")),
    )
    events.mkdir()
    logging = {"enabled": "true", "dir": events.as_uri(), "compress": "false", "rolling.enabled": "false"}
    options = [f'--set=spark."eventLog.{key}"={value}' for key, value in logging.items() if stages]
    shutil.rmtree(machine_cache() / "polygons", ignore_errors=True)  # The peers prepare theirs each time too.
    as_a_new_dump(dump)
    costs = {"DivShift": run(DIVSHIFT, "build", config, "--store", store, f"--set=source.dump={dump}", *options)}
    print(costs["DivShift"].output.partition("funnel")[0] + costs["DivShift"].output.splitlines()[-1], flush=True)
    compare("before the peers, which may run out of memory", costs)
    if stages:
        show_stages(next(events.glob("[!.]*")))
    for name in peer or ():
        output = inputs.scratch(name)
        costs[name] = run_module(f"benchmarks.peers.with_{name}", config, dump, output)
        check_equal(store, output)
    compare(f"build {millions:g} M from {dump.name}", costs)


def as_a_new_dump(dump: Path) -> None:
    """Both sides find it in the page cache, and DivShift has yet to hash it."""
    for path in dump.iterdir() if dump.is_dir() else [dump]:
        identity.memo_of(locate(path)).unlink(missing_ok=True)
        with path.open("rb") as file:
            deque(iter(partial(file.read, 1 << 20), b""), 0)


def check_equal(store: Path, output: Path) -> None:
    for table, key in (("observations", "observation_uuid"), ("photos", "photo_id")):
        theirs = pl.read_parquet(output / table / "*.parquet")
        ours = divshift.open(store).frame(f"SELECT {', '.join(theirs.columns)} FROM {table}")
        check_rows(f"{output.name}, {table}", ours, theirs, key)


def check_rows(title: str, ours: pl.DataFrame, theirs: pl.DataFrame, key: str) -> None:
    # One observation that falls the other way changes the count of all of its observer's.
    compared = [name for name in theirs.columns if name != "observer_observations"]
    ours = ours.select(compared)
    both = pl.concat([ours, theirs.select(compared).cast(ours.schema)])
    different = both.filter(~both.is_duplicated())[key].n_unique()
    print(f"{title}: {different:,} of {len(ours):,} rows differ", flush=True)
    assert different <= MOST_DIFFERENT * len(ours)


if __name__ == "__main__":
    typer.run(main)

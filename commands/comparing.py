"""The command that ranks models."""

from collections.abc import Sequence

import duckdb

import divshift
from divshift.errors import InputError, suggest
from divshift.io.files import Place, locate
from divshift.query.output import write_rows
from divshift.stats.leaderboard import Leaderboards, leaderboards


def compare(
    store: Place,
    train: str | None = None,
    test: str | None = None,
    release: str | None = None,
    overrides: Sequence[str] = (),
    output: Place | None = None,
) -> Leaderboards:
    """Rank every recipe, remedy and scored file of each pair on the same test photos."""
    benchmark = divshift.open(store, release)
    partitions = benchmark.manifest["partitions"]
    for name in filter(None, (train, test)):
        if name not in partitions:
            raise InputError(f"{store}: there is no partition {name}. {suggest(name, partitions)}")
    found = leaderboards(benchmark, list(overrides), train, test)
    if not found.boards:
        again = " again, as the results are from an older DivShift" if found.unranked else " first"
        raise InputError(f"{store}: there is no model to rank. Run `divshift study`, `train` or `score`{again}.")
    if output:
        with duckdb.connect() as connection:
            write_rows(connection.from_arrow(found.rows.to_arrow()), locate(output), "csv")
    return found

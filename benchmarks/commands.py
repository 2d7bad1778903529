"""The commands that need no photos, on any store. They add results and a report to it.

python -m benchmarks.commands STORE
"""

from pathlib import Path

import typer

import divshift
from benchmarks import inputs
from benchmarks.measure import DIVSHIFT, run
from divshift.cli.printing import print_table


def main(store: Path) -> None:
    benchmark = divshift.open(store)
    predictions = inputs.scratch("predictions").with_suffix(".csv")
    tested = "SELECT photo_id, species_id AS prediction FROM partitions WHERE name = 'random' AND split = 'test'"
    benchmark.frame(tested).write_csv(predictions)
    commands = [
        ["sql", "SELECT region, count(*), avg(hfi) FROM observations GROUP BY 1"],
        ["status"],
        ["diff", benchmark.release.name],
        ["prune", "--keep=1", "--dry-run"],
        ["score", predictions, "--train=modified"],
        ["study", "--labels-only"],
        ["report"],
    ]
    costs = ((command[0], run(DIVSHIFT, *command, "--store", store)) for command in commands)
    title = f"{benchmark.manifest['rows']['observations']:,} observations"
    print_table([title, "seconds", "peak GB"], ((name, cost.seconds, cost.gigabytes) for name, cost in costs))


if __name__ == "__main__":
    typer.run(main)

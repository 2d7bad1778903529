"""The commands that keep a store going from month to month."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import divshift
from divshift.cli.options import ConfigArgument, Overrides, StoreOption
from divshift.cli.printing import print_table, printable
from divshift.errors import some


def layers(folder: Annotated[Path, Argument(help="Where to put them.")] = Path("layers")) -> None:
    """Fetch the preset's public layers, and write a config that uses them."""
    from divshift.config_file import read_preset
    from divshift.public_layers import fetch_layers

    config, by_hand = fetch_layers(read_preset("nawc.layers"), folder)
    if by_hand:
        print("These are optional, and have to be fetched by hand:", *by_hand, sep="\n  ")
    print(f"The config is {config}")


def check(config: ConfigArgument, overrides: Overrides = None) -> None:
    """Report every problem with Java, the jars, a config, its dump's headers and its layers."""
    from divshift.jobs.check import check

    for finding in check(config, overrides or ()):
        print(f"ok  {printable(finding)}", flush=True)


def refresh(config: ConfigArgument, store: StoreOption, overrides: Overrides = None) -> None:
    """Build the newest dump if it is new, fetch its new photos, and make it current."""
    from divshift.cli.summaries import show_photos, show_release
    from divshift.config_file import load_config
    from divshift.jobs.refresh import refresh
    from divshift.report.card import describe
    from divshift.store import Store

    done = refresh(load_config(config, overrides or ()), Store(store))
    if not done.photos.complete:
        show_photos(done.photos)
        raise Exit(1)
    if done.is_new or not (done.release.folder / "croissant.json").exists():
        show_photos(done.photos)
        show_release(describe(done.release))
    else:
        print(f"Release {done.release.name} is current, and no dump is newer than {done.release.dump}.")


def status(store: StoreOption) -> None:
    """Show what is done, stale or failed."""
    from divshift.status import status
    from divshift.store import Store

    print_table(["what", "state", "details"], status(Store(store)))


def diff(
    store: StoreOption,
    old: Annotated[str | None, Argument(help="By default, the release before NEW.", metavar="[OLD]")] = None,
    new: Annotated[str | None, Argument(help="By default, the current release.", metavar="[NEW]")] = None,
) -> None:
    """Show what changed from one release to another."""
    from divshift.stats.changes import changes

    after = divshift.open(store, new).release
    before = after.store.release(old) if old else after.store.before(after)
    found = changes(before, after)
    print_table([f"from {before.name} to {after.name}", "count"], found.counts.items())
    for way, names in (("in", found.species_in), ("out", found.species_out)):
        print(printable(f"{len(names):,} species {way}{': ' * bool(names)}{some(names, 20)}"))
    print()
    print_table(["partition", "photos before", "photos after", "JSD"], found.partitions)


def prune(
    store: StoreOption,
    keep: Annotated[int, Option(min=1, help="How many of the newest releases to keep.")],
    with_runs: Annotated[bool, Option("--with-runs", help="Also old releases' runs and results.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove old releases, and the shards and photos that only they needed."""
    from divshift.pruning import plan_pruning
    from divshift.store import Store

    plan, verb = plan_pruning(Store(store), keep, with_runs), "Would remove" if dry_run else "Removing"
    print_table(["kept", "because"], plan.kept.items())
    for folder in plan.folders:
        print(f"{verb} {folder}")
    print(f"{verb} {sum(map(len, plan.photos.values())):,} photos that are in no kept release")
    if not dry_run:
        plan.carry_out()


def submit(
    master: Annotated[str, Argument(help="spark://HOST:7077, yarn or k8s://https://HOST.", metavar="MASTER")],
    job: Annotated[list[str], Argument(help="A Spark job with its arguments, after --.", metavar="-- JOB...")],
    image: Annotated[str | None, Option(help="The container image, for Kubernetes.")] = None,
) -> None:
    """Pack what executors need, and print the spark-submit command for a job."""
    from divshift.jobs.submit import submit_command

    print(shlex.join(submit_command(master, job[0], job[1:], image)))

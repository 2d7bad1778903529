"""The commands that set a machine up, and keep a store going from month to month."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from divshift import commands
from divshift.cli.options import ConfigArgument, Overrides, StoreOption
from divshift.cli.printing import print_table
from divshift.cli.results import show_model, show_study
from divshift.cli.summaries import show_photos, show_release
from divshift.errors import printable, some


def layers(folder: Annotated[Path, Argument(help="Where to put them.")] = Path("layers")) -> None:
    """Fetch the preset's public layers, and write a config that uses them."""
    config, by_hand = commands.layers(folder)
    if by_hand:
        print("These are optional, and have to be fetched by hand:", *by_hand, sep="\n  ")
    print(f"The config is {config}")


def check(config: ConfigArgument, overrides: Overrides = None) -> None:
    """Report every problem with Java, the jars, a config, its dump's headers and its layers."""
    commands.check(config, overrides or (), lambda finding: print(f"ok  {printable(finding)}", flush=True))


def refresh(config: ConfigArgument, store: StoreOption, overrides: Overrides = None) -> None:
    """Build the newest dump if it is new, fetch its new photos, and make it current."""
    done = commands.refresh(config, store, overrides or ())
    if not done.photos.complete:
        show_photos(done.photos)
        raise Exit(1)
    if done.is_new:
        show_photos(done.photos)
        show_release(done.release)
    else:
        print(f"Release {done.release.name} is current, and no dump is newer than {done.release.dump}.")


def status(store: StoreOption) -> None:
    """Show what is done, stale or failed."""
    print_table(["what", "state", "details"], commands.status(store))


def diff(
    store: StoreOption,
    old: Annotated[str | None, Argument(help="By default, the release before NEW.", metavar="[OLD]")] = None,
    new: Annotated[str | None, Argument(help="By default, the current release.", metavar="[NEW]")] = None,
) -> None:
    """Show what changed from one release to another."""
    found = commands.diff(store, old, new)
    print_table([f"from {found.old} to {found.new}", "count"], found.counts.items())
    for way, names in (("in", found.species_in), ("out", found.species_out)):
        print(printable(f"{len(names):,} species {way}: {some(names, 20)}" if names else f"0 species {way}"))
    print()
    print_table(["partition", "photos before", "photos after", "JSD"], found.partitions)


def prune(
    store: StoreOption,
    keep: Annotated[int, Option(min=1, help="How many of the newest releases to keep.")],
    with_runs: Annotated[bool, Option("--with-runs", help="Also old releases' runs and results.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove old releases, and the shards and photos that only they needed."""
    plan, verb = commands.prune(store, keep, with_runs, dry_run), "Would remove" if dry_run else "Removing"
    print_table(["kept", "because"], plan.kept.items())
    for folder in plan.folders:
        print(f"{verb} {folder}")
    if plan.borrowed:
        print(f"Of those, {len(plan.borrowed):,} shards stay, with only the photos that kept releases have in them")
    print(f"{verb} {sum(map(len, plan.photos.values())):,} photos that are in no kept release")


def submit(
    master: Annotated[str, Argument(help="spark://HOST:7077, yarn or k8s://https://HOST.", metavar="MASTER")],
    job: Annotated[list[str], Argument(help="A Spark job with its arguments, after --.", metavar="-- JOB...")],
    image: Annotated[str | None, Option(help="The container image, for Kubernetes.")] = None,
) -> None:
    """Pack what executors need, and print the spark-submit command for a job."""
    print(shlex.join(commands.submit(master, job, image)))


def demo(
    folder: Annotated[Path, Argument(help="Where to put the data and the store.")] = Path("divshift-demo"),
) -> None:
    """Run everything on synthetic data."""
    trained, studied = commands.demo(folder)
    show_release(trained.studied.database.release)
    print()
    show_model(trained)
    print()
    show_study(studied)
    print(f"\nAll of this is synthetic. Try: divshift sql 'FROM funnel' --store {folder / 'store'}")


def setup() -> None:
    """Fetch Sedona's jars and the default weights ahead of their first use, and make Spark start faster."""
    commands.setup()

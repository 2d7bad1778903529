"""The commands that set a machine up, and keep a store going from month to month."""

import json
import shlex
from enum import StrEnum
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
    if done.rolled_back:
        print(f"Release {done.release.name} stays current, since {done.rolled_back} was rolled back.")
        return
    if not done.photos.complete:
        show_photos(done.photos)
        raise Exit(1)
    if done.is_new:
        show_photos(done.photos)
        show_release(done.release)
    else:
        print(f"Release {done.release.name} is current, and no dump is newer than {done.release.dump}.")


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


def status(
    store: StoreOption,
    kind: Annotated[
        Format, Option("--format", help="json exits 0 if all is well, 1 to warn and 2 for a fault.")
    ] = Format.TABLE,
) -> None:
    """Show what is done, stale or failed."""
    lines = commands.status(store)
    header = ["what", "state", "details"]
    if kind is Format.TABLE:
        print_table(header, lines)
        return
    from divshift.upkeep.status import health

    current = next((what.removeprefix("release ") for what, state, _ in lines if state == "current"), None)
    rows = [dict(zip(header, line, strict=True)) for line in lines]
    print(json.dumps({"health": health(lines).name.lower(), "current": current, "lines": rows}, indent=2))
    raise Exit(health(lines))


def promote(
    release: Annotated[str, Argument(help="Its name, as `status` shows it.", metavar="RELEASE")],
    store: StoreOption,
    without_photos: Annotated[bool, Option("--without-photos", help="Do not fetch or wait for its photos.")] = False,
    overrides: Overrides = None,
) -> None:
    """Make a held release current, once it has its photos."""
    show_release(commands.promote(release, store, without_photos, overrides or ()))


def rollback(
    store: StoreOption,
    release: Annotated[
        str | None, Argument(help="By default, the one before the current.", metavar="[RELEASE]")
    ] = None,
) -> None:
    """Go back to an earlier release, until there is a new dump."""
    print(f"Release {commands.rollback(store, release).name} is current. `refresh` now waits for a new dump.")


def verify(
    store: StoreOption,
    repair: Annotated[bool, Option("--repair", help="Fetch or pack again what can be.")] = False,
    overrides: Overrides = None,
) -> None:
    """Check every file against its checksum."""
    checked = commands.verify(store, repair, overrides or ())
    found = checked.found
    if checked.repairs:
        print_table(["file", "fault", "repair"], ((each.path, each.cause, each.action) for each in checked.repairs))
    elif found.faults:
        print_table(["file", "fault"], found.faults.items())
    print(f"{found.files:,} files were checked, and {len(found.faults):,} were damaged or missing.")
    if found.unsealed:
        print(f"{found.unsealed:,} have no checksum. Those that are tables were read through instead.")
    if not checked.whole:
        raise Exit(1)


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
    lines = [(each.name, each.records, each.changed, each.share) for each in found.columns if each.changed]
    print_table(["column", "records in both", "changed", "share"], lines)
    print()
    print_table(["partition", "photos before", "photos after", "JSD"], found.partitions)


def prune(
    store: StoreOption,
    keep: Annotated[int, Option(min=1, help="How many of the newest releases to keep.")],
    with_runs: Annotated[bool, Option("--with-runs", help="Also old releases' runs and results.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only say what would go.")] = False,
) -> None:
    """Remove old releases, and the shards and photos that only they needed."""
    plan = commands.prune(store, keep, with_runs, dry_run)
    verb = "Would remove" if dry_run else "Removing"
    print_table(["kept", "because"], plan.kept.items())
    for folder in plan.folders:
        print(f"{verb} {folder}")
    if plan.borrowed:
        print(f"Of those, {len(plan.borrowed):,} shards stay, with only the photos that kept releases have in them")
    print(f"{verb} {sum(map(len, plan.photos.values())):,} photos that no kept release needs")
    if plan.derived:
        print(f"{verb} {sum(map(len, plan.derived.values())):,} of their embeddings and predictions")


def submit(
    master: Annotated[str, Argument(help="spark://HOST:7077, yarn or k8s://https://HOST.", metavar="MASTER")],
    job: Annotated[list[str], Argument(help="A Spark job with its arguments, after --.", metavar="-- JOB...")],
    image: Annotated[str | None, Option(help="The container image, for Kubernetes.")] = None,
    executors: Annotated[int, Option(min=1, help="On YARN and Kubernetes, each of 4 cores and 8 GB.")] = 4,
) -> None:
    """Pack what executors need, and print the spark-submit command for a job."""
    print(shlex.join(commands.submit(master, job, image, executors)))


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

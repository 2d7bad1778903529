"""What `build` and `photos` say when they finish."""

from __future__ import annotations

from collections import defaultdict
from textwrap import fill
from typing import TYPE_CHECKING

import divshift
from divshift.cli.printing import print_table
from divshift.errors import printable, some

if TYPE_CHECKING:
    from divshift.store import Release
    from divshift.upkeep.photo_counts import PhotoCounts


def show_release(release: Release) -> None:
    from divshift.udfs.sources.cleaning import heavy_filters

    manifest = release.manifest
    rows = release.manifest["rows"]
    benchmark = divshift.open(release.store.root, release.name)
    funnel = benchmark.frame("SELECT reason, observations FROM funnel WHERE observations > 0 ORDER BY step")
    print_table(["funnel", "observations"], funnel.iter_rows())
    print()
    if leaks := manifest.get("observations_in_train_and_test"):
        sizes = ((name, size, leaks.get(name, 0)) for name, size in manifest["partitions"].items())
        print_table(["partition", "photos", "observations in both train and test"], sizes)
    else:
        print_table(["partition", "photos"], manifest["partitions"].items())
    print()
    by_count = defaultdict(list)
    for name, count in manifest["layers"].items():
        by_count[count].append(name)
    nulls = [f"{count:,} in {', '.join(names)}" for count, names in by_count.items() if count]
    if nulls:
        print(fill(printable(f"Observations with no value: {'; '.join(nulls)}."), 110))
    snapped = [f"{count:,} in {name}" for name, count in manifest.get("snapped", {}).items() if count]
    if snapped:
        print(fill(f"Observations in no polygon, which were snapped to the nearest: {'; '.join(snapped)}.", 110))
    if blanked := [f"{count:,} in {field}" for field, count in manifest.get("blanked", {}).items()]:
        print(fill(f"Cells that could not be read, and were left blank: {'; '.join(blanked)}.", 110))
    for event in manifest["config"]["events"]:
        query = f'SELECT DISTINCT year FROM observations WHERE "{event}" IS NULL AND year NOTNULL ORDER BY year'
        if years := ", ".join(map(str, benchmark.frame(query)["year"])):
            print(f"events.{event} has no dates in {years}. Those years are neither in it nor out of it.")
    years = manifest["config"]["filters"]["years"]
    dropped = dict(funnel.iter_rows())
    recent = dropped.get("too_recent")
    if len(years) == 2 and recent:
        print(
            f"{recent:,} observations after {years[1]} were left out. filters.years = [{years[0]}] leaves the end open."
        )
    for sentence in heavy_filters(dropped):
        print(sentence)
    if rows["malformed"]:
        print(f"{rows['malformed']:,} malformed rows were left out. List them with: divshift sql 'FROM malformed'")
    counts = ", ".join(f"{rows[table]:,} {table}" for table in ("observations", "photos", "species"))
    print(f"Release {release.name} is current: {counts}.")


def show_photos(counted: PhotoCounts) -> None:
    print_table(["status", "photos", "most often"], counted.statuses.iter_rows())
    if counted.differences is not None:
        for change in ("gone", "changed"):
            ids = counted.differences.filter(change=change)["photo_id"]
            ending = f": {some(ids)}" if len(ids) else "."
            print(f"{len(ids):,} photos have {change} since this store was shared{ending}")
        if len(counted.differences):
            print("differences.csv in the release's folder lists them all.")
    if counted.fetchable:
        print(f"{counted.shortfall} Run this again to ask for only those.")

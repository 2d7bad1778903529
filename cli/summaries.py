"""What `build` and `photos` say when they finish."""

from collections import defaultdict
from textwrap import fill

from divshift.benchmark import Benchmark
from divshift.cli.printing import print_table, printable
from divshift.config import Config
from divshift.errors import InputError
from divshift.photo_status import Status
from divshift.store import Release

UNTRIED = "not tried"


def show_release(release: Release) -> None:
    manifest, rows = release.manifest, release.manifest["rows"]
    benchmark = Benchmark(release)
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
    for event in manifest["config"]["events"]:
        query = f'SELECT DISTINCT year FROM observations WHERE "{event}" IS NULL ORDER BY year'
        if years := ", ".join(map(str, benchmark.frame(query)["year"])):
            print(f"events.{event} has no dates in {years}. Those years are neither in it nor out of it.")
    if rows["malformed"]:
        print(f"{rows['malformed']:,} malformed rows were left out. List them with: divshift sql 'FROM malformed'")
    counts = ", ".join(f"{rows[table]:,} {table}" for table in ("observations", "photos", "species"))
    print(f"Release {release.name} is current: {counts}.")


def show_photos(benchmark: Benchmark, config: Config) -> bool:
    """Print how the release's photos stand. Returns whether nothing is left to try."""
    query = f"""
        SELECT coalesce(status, '{UNTRIED}') AS status, count(*) AS photos, mode(detail) AS detail
        FROM photos LEFT JOIN (FROM downloads WHERE size = ?) USING (photo_id) GROUP BY 1 ORDER BY 2 DESC, 1
    """
    standing = benchmark.frame(query, [config.photos.size])
    print_table(["status", "photos", "most often"], standing.iter_rows())
    if len(standing) and Status.OK not in standing["status"]:
        raise InputError(
            f"{config.source.photos}: not one photo could be fetched ({standing['detail'].drop_nulls()[0]}). "
            "Check source.photos and the network, and run this again with --retry."
        )
    if left := sum(count for status, count, _ in standing.iter_rows() if status in (UNTRIED, Status.UNAVAILABLE)):
        print(f"{left:,} photos may still be fetched. Run this again to ask for only those.")
    return not left

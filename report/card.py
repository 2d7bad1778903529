"""What travels with a release: its dataset card, its Croissant metadata and its photo credits."""

import json
import re

from divshift import files, sql
from divshift.benchmark import Benchmark
from divshift.export import export
from divshift.report.croissant import croissant
from divshift.report.templates import CITATION, credit, render
from divshift.store import Release

CREDITS = """
    SELECT photo_id, attribution, license, observation_uuid
    FROM photos ORDER BY photo_id
"""


def describe(release: Release) -> Release:
    """Write README.md and croissant.json beside the release's tables."""
    benchmark = Benchmark(release)
    licenses = benchmark.frame("SELECT license, count(*) FROM photos GROUP BY 1 ORDER BY 2 DESC, 1").rows()
    card = render(
        "card.md.j2",
        manifest=release.manifest,
        config=release.manifest["config"],
        funnel=benchmark.frame("SELECT reason, observations FROM funnel WHERE observations > 0 ORDER BY step").rows(),
        licenses=licenses,
        citation=CITATION,
        credit=credit(release.manifest),
        text=_as_text,
    )
    files.write_bytes(release.folder / "README.md", card.encode())
    files.write_bytes(release.folder / "croissant.json", json.dumps(croissant(benchmark), indent=2).encode())
    return release


def write_credits(release: Release) -> None:
    with sql.connect(release, CREDITS) as connection:
        export(connection.sql(CREDITS), release.folder / "credits.csv", "csv")


def _as_text(value: object) -> str:
    """Markdown would take a name's punctuation for markup."""
    return re.sub(r"([\\`*\[\]<>|&!~$]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))

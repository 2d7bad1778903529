"""What travels with a release: its dataset card, its Croissant metadata and its photo credits."""

import json
import re

from divshift.io import files
from divshift.query.database import Database
from divshift.query.output import write_rows
from divshift.report.croissant import croissant
from divshift.report.templates import CITATION, credit, render
from divshift.store import Release

CREDITS = """
    SELECT photo_id, attribution, license, observation_uuid
    FROM photos ORDER BY photo_id
"""


def write_card(release: Release) -> Release:
    """Write README.md and croissant.json beside the release's tables."""
    database = Database(release)
    licenses = database.frame("SELECT license, count(*) FROM photos GROUP BY 1 ORDER BY 2 DESC, 1").rows()
    card = render(
        "card.md.j2",
        manifest=release.manifest,
        config=release.manifest["config"],
        funnel=database.frame("SELECT reason, observations FROM funnel WHERE observations > 0 ORDER BY step").rows(),
        licenses=licenses,
        datasets=database.frame("FROM datasets ORDER BY 2 DESC, 1").rows() if "datasets" in database.tables else [],
        citation=CITATION,
        credit=credit(release.manifest),
        text=_as_text,
    )
    files.write_bytes(release.document("card"), card.encode())
    files.write_bytes(release.document("croissant"), json.dumps(croissant(database), indent=2).encode())
    return release


def write_credits(release: Release) -> None:
    with Database(release).relation(CREDITS) as rows:
        write_rows(rows, release.document("credits"), "csv")


def _as_text(value: object) -> str:
    """Escape a name's punctuation, which Markdown would take for markup."""
    return re.sub(r"([\\`*\[\]<>|&!~$]|\b_|_\b)", r"\\\1", " ".join(str(value).split()))

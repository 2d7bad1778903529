"""PlantCLEF's XML: a file for each image, with flat tags that are all optional."""

from collections.abc import Sequence
from xml.etree import ElementTree

import polars as pl
from upath import UPath

from divshift.errors import first_line
from divshift.io.threads import map_ahead
from divshift.tables import values
from divshift.tables.cells import MALFORMED
from divshift.tables.kind import Spelling

MAX_BYTES = 1 << 20
TAGS = {
    **dict.fromkeys(["observationid", "family", "genus", "species", "author"], values.TEXT),
    **dict.fromkeys(["mediaid", "classid"], values.INTEGER),
    **{"latitude": values.LATITUDE, "longitude": values.LONGITUDE, "date": values.TEXT},
}


def read_records(folder: UPath, names: Sequence[str]) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Read a row for each file, whose name is in `xml`, and also list the files that are malformed."""

    def read(name: str) -> dict[str, str | None]:
        try:
            with (folder / name).open("rb") as file:
                root = ElementTree.fromstring(file.read(MAX_BYTES))
        except ElementTree.ParseError as error:
            return {"xml": name, "reason": f"is not XML of under 1 MB ({first_line(error)})"}
        tags = {child.tag.lower(): (child.text or "").strip() or None for child in root}
        return tags | {"xml": name, "reason": None if root.tag == "Image" else "its root is not Image"}

    text = pl.DataFrame(list(map_ahead(read, names, 8)), dict.fromkeys(["xml", "reason", *TAGS], pl.String))

    def values_of(tag: str, kind: values.Kind) -> pl.Series:
        usual = text.select(kind.usual(pl.col(tag))).to_series()
        unusual = kind.unusual(text[tag], Spelling(lambda: ["."]))
        return usual.fill_null(unusual).alias(tag)

    rows = text.with_columns(values_of(tag, kind) for tag, kind in TAGS.items())
    faults = (
        pl.when(rows[tag].is_null() & text[tag].is_not_null()).then(pl.lit(f"{tag} is not {kind.description}"))
        for tag, kind in TAGS.items()
    )
    # Dates are not padded, and 0 stands for a part that is not known.
    rows = rows.with_columns(
        pl.col("date").str.to_date("%Y-%m-%d", strict=False), reason=pl.coalesce("reason", *faults)
    )
    malformed = [
        (str(folder / name), None, reason, "")
        for name, reason in rows.drop_nulls("reason").select("xml", "reason").iter_rows()
    ]
    return rows.filter(pl.col("reason").is_null()).drop("reason"), pl.DataFrame(malformed, MALFORMED, orient="row")

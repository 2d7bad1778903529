"""The photos of an export: an address in each record, or a Darwin Core archive's table of media."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from divshift.errors import InputError
from divshift.io.s3 import OPEN_DATA_BUCKET
from divshift.tables import values
from divshift.tables.delimited import Parsed
from divshift.udfs.sources.exports.portals import squash
from divshift.udfs.sources.exports.tables.table import Table
from divshift.udfs.sources.licences import licences
from divshift.udfs.sources.scan import CANDIDATES, Output, output_of

INATURALIST_PHOTO = (
    rf"^https?://(?:{OPEN_DATA_BUCKET}\.s3\.amazonaws\.com|static\.inaturalist\.org)/photos/(\d{{1,15}})/"
)
TITLES = {
    "record": ("gbifID", "coreid", "id"),
    "url": ("accessURI", "identifier"),
    "type": ("type",),
    "license": ("license", "UsageTerms", "rights"),
    "creator": ("creator",),
    "rights_holder": ("rightsHolder", "Owner"),
}


@dataclass(frozen=True)
class Media:
    table: Table
    columns: dict[str, str]

    @classmethod
    def of(cls, table: Table, key: str | None) -> "Media":
        by_title = {squash(title): column for column, title in reversed(table.titles.items())}
        found = {
            field: [by_title[name] for name in map(squash, titles) if name in by_title]
            for field, titles in TITLES.items()
        }
        columns = {field: each[0] for field, each in found.items() if each} | ({"record": key} if key else {})
        if not columns.keys() >= {"record", "url"}:
            raise InputError(f"{table.path}: it lacks gbifID or coreid, or identifier or accessURI. Download it again.")
        return cls(table, columns)

    def outputs(self, owners: pl.DataFrame) -> Iterator[Output]:
        """Yield the photos of the records in `owners`."""
        read = list(dict.fromkeys(self.columns.values()))
        blank = pl.lit(None, pl.String)
        fields = {field: pl.col(self.columns[field]) if field in self.columns else blank for field in TITLES}
        is_no_photo = pl.col("type").str.contains("(?i)sound|moving").fill_null(False)
        for batch in self.table.batches(None, read, read):
            rows = batch.read(read, None).select(values.TEXT.usual(cell).alias(field) for field, cell in fields.items())
            still = rows.filter(~is_no_photo).with_columns(attribution=pl.coalesce("creator", "rights_holder"))
            found = photos(still.with_columns(license=licences(still["license"])).join(owners, on="record"))
            yield output_of("photos", Parsed(found, batch.malformed, list, passed_over=len(rows) - len(found)))


def photos(rows: pl.DataFrame) -> pl.DataFrame:
    """Make a photo's row from each `url`. A photo that is not iNaturalist's gets its id from the address."""
    rows = rows.drop_nulls("url")
    url = pl.col("url")
    own_ids = rows["url"].str.extract(INATURALIST_PHOTO).cast(pl.Int64)
    return rows.select(
        *CANDIDATES,
        photo_id=own_ids.fill_null(values.stable_ids(rows["url"].set(own_ids.is_not_null(), None))),
        observation_uuid=pl.col("observation_uuid").str.to_lowercase(),
        extension=pl.when(url.str.contains(INATURALIST_PHOTO)).then(url.str.extract(r"\.(\w+)(?:\?.*)?$")),
        license="license",
        attribution="attribution",
        url=url,
    )

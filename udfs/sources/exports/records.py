"""Turns an export's rows into those of a dump: observations, their taxa and their photos."""

import polars as pl

from divshift.config import SourceConfig
from divshift.io.s3 import OPEN_DATA_BUCKET
from divshift.store.schemas import Schema
from divshift.tables import values
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports.layouts import MEDIA_COLUMNS, Layout

FIELDS: Schema = {
    **dict.fromkeys(["observation_uuid", "observer", "attribution", "url"], pl.String),
    **dict.fromkeys(["name", "species", "genus", "family", "lineage"], pl.String),
    **dict.fromkeys(["latitude", "longitude", "positional_accuracy"], pl.Float64),
    **{"observed_on": pl.Date, "quality_grade": values.GRADES, "absent": pl.Boolean},
    **dict.fromkeys(["taxon_id", "record"], pl.Int64),
}
INATURALIST_PHOTO = (
    rf"^https?://(?:{OPEN_DATA_BUCKET}\.s3\.amazonaws\.com|static\.inaturalist\.org)/photos/(\d{{1,15}})/"
)


def records(rows: pl.DataFrame, layout: Layout, source: SourceConfig) -> pl.DataFrame:
    """Every one of `FIELDS`, and `observer_id`. A taxon with no id gets one from its name."""
    absent = {name: column.kind.usual(pl.lit(None, pl.String)) for name, column in layout.columns.items()}
    rows = rows.with_columns(value.alias(name) for name, value in absent.items() if name not in rows.columns)
    rows = rows.select(layout.fields.get(name, pl.lit(None)).cast(kind).alias(name) for name, kind in FIELDS.items())
    names = pl.col("name", "species", "genus", "family", "lineage", "observer")
    rows = rows.with_columns(names.str.normalize("NFKC").str.replace_all(r"\s+", " "))
    return rows.with_columns(
        pl.col("quality_grade").fill_null(pl.lit(source.grade, values.GRADES)),
        pl.col("taxon_id").fill_null(values.stable_ids(rows["name"])),
        observer_id=pl.col("observer").cast(pl.Int64, strict=False).fill_null(values.stable_ids(rows["observer"])),
    )


def observations(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(list(TABLES["observations"]))


def media(rows: pl.DataFrame, owners: pl.DataFrame) -> pl.DataFrame:
    """A Darwin Core archive's photos, of the records in `owners`."""
    rows = rows.with_columns(pl.lit(None, pl.String).alias(name) for name in MEDIA_COLUMNS if name not in rows.columns)
    terms = pl.col("license").str.to_uppercase()
    attribution = terms.str.extract(r"(BY(?:[-_]N[CD]|[-_]SA)*)").str.replace_all("_", "-")
    return (
        rows.filter(pl.col("type").fill_null("StillImage") == "StillImage")
        .join(owners, left_on="gbifid", right_on="record")
        .select(
            "observation_uuid",
            url="identifier",
            attribution=pl.coalesce("creator", "rightsholder"),
            license=pl.coalesce(
                pl.format("CC-{}", attribution), pl.when(terms.str.contains("ZERO|CC0")).then(pl.lit("CC0"))
            ),
        )
    )


def photos(rows: pl.DataFrame) -> pl.DataFrame:
    """From each `url`. One that is not iNaturalist's gets its id from the address."""
    rows, url = rows.drop_nulls("url"), pl.col("url")
    return rows.select(
        photo_id=url.str.extract(INATURALIST_PHOTO).cast(pl.Int64).fill_null(values.stable_ids(rows["url"])),
        observation_uuid=pl.col("observation_uuid").str.to_lowercase(),
        extension=pl.when(url.str.contains(INATURALIST_PHOTO)).then(url.str.extract(r"\.(\w+)(?:\?.*)?$")),
        license=pl.col("license") if "license" in rows.columns else pl.lit(None, pl.String),
        attribution="attribution",
        url=url,
    )

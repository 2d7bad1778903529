"""Turns an export's rows into those of a dump: observations and their photos."""

import polars as pl

from divshift.config import SourceConfig
from divshift.io.s3 import OPEN_DATA_BUCKET
from divshift.tables import values
from divshift.tables.dates import NO_ONE_DAY
from divshift.udfs.sources.carried import GBIF_KEYS, PREFIX
from divshift.udfs.sources.dump.pieces import TABLES
from divshift.udfs.sources.exports.layouts import FIELDS, MEDIA_FIELDS, Layout
from divshift.udfs.sources.exports.taxa import with_taxa
from divshift.udfs.sources.licences import licences

# iNaturalist moves an obscured record anywhere in a cell of 0.2 degrees.
OBSCURED_M = 30_000
INATURALIST_PHOTO = (
    rf"^https?://(?:{OPEN_DATA_BUCKET}\.s3\.amazonaws\.com|static\.inaturalist\.org)/photos/(\d{{1,15}})/"
)
# The flags by which GBIF says that a point is wrong, with rgbif's codes for them.
WRONG_PLACE = "zero_coordinate|coordinate_invalid|coordinate_out_of_range|country_coordinate_mismatch"
WRONG_PLACE += "|zerocd|cdiv|cdout|cucdmis"
RULES = {
    "absent": pl.col("occurrence_status").str.to_lowercase() == "absent",
    "not_wild": pl.col("basis_of_record").str.contains("(?i)fossil|living"),
    "wrong_place": pl.col("issue").str.contains(rf"(?i)\b({WRONG_PLACE})\b"),
}
INATURALIST_ID = pl.col("occurrence_id").str.extract(r"inaturalist\.[a-z.]+/observations/(\d+)")


def records(parsed: pl.DataFrame, layout: Layout, source: SourceConfig) -> pl.DataFrame:
    """Return every field, with the columns of a dump's observations and those of `with_taxa`."""
    rows = with_taxa(_as_fields(parsed, layout, FIELDS), layout)
    login = rows["observer"].str.normalize("NFKC").str.replace_all(r"\s+", " ")
    hidden = pl.col("geoprivacy", "taxon_geoprivacy").str.to_lowercase().is_in(["obscured", "private"])
    return rows.with_columns(
        observation_uuid=_key(rows, layout),
        record=pl.coalesce(pl.col("gbif_id").cast(pl.String), "id", "occurrence_id"),
        observer_id=pl.col("user_id").fill_null(values.stable_ids(login)),
        attribution=pl.coalesce("user_name", "observer"),
        positional_accuracy=pl.coalesce(
            "public_positional_accuracy",
            pl.when(pl.any_horizontal("coordinates_obscured", hidden)).then(OBSCURED_M),
            "positional_accuracy",
        ),
        observed_on=_day(layout),
        quality_grade=_grade(layout, source),
        url="image_url",
        license=pl.lit(None, pl.String),
    )


def observations(rows: pl.DataFrame, with_gbif_keys: bool) -> pl.DataFrame:
    return rows.select(*TABLES["observations"], *(GBIF_KEYS if with_gbif_keys else ()), pl.col(f"^{PREFIX}.*$"))


def carried(parsed: pl.DataFrame, layout: Layout) -> list[pl.Series]:
    return [parsed[column].cast(pl.String).alias(PREFIX + name) for name, column in layout.carried.items()]


def media(parsed: pl.DataFrame, layout: Layout, owners: pl.DataFrame) -> pl.DataFrame:
    """Return a Darwin Core archive's photos of the records in `owners`."""
    is_no_photo = pl.col("type").str.contains("(?i)sound|moving").fill_null(False)
    rows = _as_fields(parsed, layout, MEDIA_FIELDS).filter(~is_no_photo)
    rows = rows.with_columns(attribution=pl.coalesce("creator", "rights_holder"), license=licences(rows["license"]))
    return rows.join(owners, on="record")


def photos(rows: pl.DataFrame) -> pl.DataFrame:
    """Make a photo's row from each `url`. A photo that is not iNaturalist's gets its id from the address."""
    rows = rows.drop_nulls("url")
    url = pl.col("url")
    return rows.select(
        photo_id=url.str.extract(INATURALIST_PHOTO).cast(pl.Int64).fill_null(values.stable_ids(rows["url"])),
        observation_uuid=pl.col("observation_uuid").str.to_lowercase(),
        extension=pl.when(url.str.contains(INATURALIST_PHOTO)).then(url.str.extract(r"\.(\w+)(?:\?.*)?$")),
        license="license",
        attribution="attribution",
        url=url,
    )


def _as_fields(parsed: pl.DataFrame, layout: Layout, fields: dict[str, tuple[values.Kind, str]]) -> pl.DataFrame:
    """Rename a table's columns to our fields. A field that the table lacks is null."""
    blank = pl.lit(None, pl.String)
    text = pl.col(pl.String)
    # A spreadsheet quotes text with a comma in it also between tabs, where GBIF quotes nothing.
    parsed = parsed.with_columns(text.str.replace(r'(?s)^"(.*,.*)"$', "${1}"))
    return parsed.select(
        (pl.col(layout.names[field]) if field in layout else kind.usual(blank)).alias(field)
        for field, (kind, _) in fields.items()
    )


def _key(rows: pl.DataFrame, layout: Layout) -> pl.Series:
    """Give each record its most trusted id. A record with no id at all is known by a hash of what it says."""
    provider = pl.col("prov").str.to_lowercase().replace("inat", "inaturalist").fill_null("gbif")
    if layout.is_challenge:
        prefix = ""
    elif layout.is_website:
        prefix = "inaturalist:"
    else:
        prefix = "record:"
    keys = rows.select(
        pl.coalesce(
            "uuid",
            pl.format("inaturalist:{}", INATURALIST_ID),
            pl.format("gbif:{}", "gbif_id"),
            pl.format("{}:{}", provider, "key"),
            pl.lit(prefix) + pl.col("id"),
            pl.format("record:{}", "occurrence_id"),
        )
    ).to_series()
    if not keys.has_nulls():
        return keys
    said = pl.concat_str(pl.col(list(layout.names)).cast(pl.String).fill_null(""), separator="\t")
    return keys.fill_null("row:" + values.stable_ids(rows.select(said).to_series()).cast(pl.String))


def _day(layout: Layout) -> pl.Expr:
    year, month, day = (pl.col(name).str.replace(r"[.,]0+$", "") for name in ("year", "month", "day"))
    written = pl.col("observed_on")
    from_parts = pl.when(year.str.len_chars() == 4).then(pl.format("{}-{}-{}", year, month, day))
    # Older downloads give a month or a year as its first day.
    is_padded = year.is_not_null() & day.is_null() & (written.dt.day() == 1) & ("day" in layout)
    return (
        pl.when(written.is_null())
        .then(from_parts.str.to_date("%Y-%m-%d", strict=False))
        .when((written != NO_ONE_DAY) & ~is_padded)
        .then(written)
    )


def _grade(layout: Layout, source: SourceConfig) -> pl.Expr:
    """Work out each record's grade. iNaturalist hands only research grade to others, such as GBIF."""
    from_inaturalist = INATURALIST_ID.is_not_null() | (pl.col("institution_code").str.to_lowercase() == "inaturalist")
    handed_on = pl.when(from_inaturalist & (not layout.is_website)).then(pl.lit("research", values.GRADES))
    return pl.coalesce("quality_grade", handed_on, pl.lit(source.grade, values.GRADES))

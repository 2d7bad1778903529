"""The transforms that turn scanned rows into the `observations`, `species` and `photos` tables."""

from datetime import date

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from divshift.config import Config, Filters
from divshift.jobs.spark.session import shuffle_tasks
from divshift.jobs.steps.splits import outing, split_key, split_of
from divshift.udfs.sources.licences import licence

BASE_COLUMNS = {
    "observation_uuid": "string",
    "observer_id": "long",
    "latitude": "double",
    "longitude": "double",
    "positional_accuracy": "double",
    "observed_on": "date",
    "year": "int",
    "weekday": "int",
    "quality_grade": "string",
    "taxon_id": "long",
    "species_id": "long",
    "species": "string",
    "labelled": "boolean",
    "region": "string",
    "region_distance_m": "double",
    "observer_observations": "long",
    "outing": "long",
    "split": "string",
}
SPECIES_COLUMNS = ["species_id", "species", "genus_id", "genus", "family_id", "family", "observations", "labelled"]


def labelled() -> Column:
    return (F.col("quality_grade") == "research") & F.col("species_id").isNotNull()


def common_species(located: DataFrame, names: DataFrame, filters: Filters) -> DataFrame:
    """The species with enough labelled observations in enough years."""
    counts = (
        located.where(F.col("species_id").isNotNull())
        .groupBy("species_id")
        .agg(
            F.count("*").alias("observations"),
            F.count_if(labelled()).alias("labelled"),
            F.size(F.collect_set(F.when(labelled(), F.year("observed_on")))).alias("years"),
        )
    )
    enough = (F.col("labelled") >= filters.min_observations) & (F.col("years") >= filters.min_years)
    return counts.where(enough).join(names, "species_id", "inner").select(SPECIES_COLUMNS)


def drop_rare_species(located: DataFrame, species: DataFrame) -> DataFrame:
    # There are only as many species as the clade has, however large the dump.
    names = F.broadcast(species.select("species_id", "species", F.lit(True).alias("_common")))
    named = located.join(names, "species_id", "left")
    return named.where(F.col("_common") | F.col("species_id").isNull()).drop("_common")


def count_by_observer(rows: DataFrame) -> DataFrame:
    anonymous = F.col("observer_id").isNull()
    # Keyed by UUID too, the anonymous rows spread over the tasks rather than filling one.
    observer = Window.partitionBy("observer_id", F.when(anonymous, F.col("observation_uuid")))
    return rows.withColumn("observer_observations", F.when(~anonymous, F.count("*").over(observer)))


def derive_columns(rows: DataFrame, config: Config) -> DataFrame:
    return rows.withColumns(
        {
            "year": F.year("observed_on"),
            "weekday": F.weekday("observed_on") + 1,
            "labelled": labelled(),
            "outing": F.xxhash64(outing()),
            "split": split_of(split_key(config.split), config.split),
            **{name: _during(spans) for name, spans in config.events.items()},
        }
    )


def in_bands(rows: DataFrame) -> DataFrame:
    """Each task takes a band of latitudes, so that few of a raster's blocks are decoded by two."""
    return rows.repartitionByRange(shuffle_tasks(rows.sparkSession), "latitude")


def event_years(spans: list[tuple[date, date]]) -> set[int]:
    return {year for first, last in spans for year in range(first.year, last.year + 1)}


def _during(spans: list[tuple[date, date]]) -> Column:
    """Null in a year with no dates, which then is neither in the event nor out of it."""
    inside = " OR ".join(f"observed_on BETWEEN DATE'{first}' AND DATE'{last}'" for first, last in spans)
    return F.when(F.year("observed_on").isin(sorted(event_years(spans))), F.expr(inside or "false"))


def rank_photo_rows(photos: DataFrame, observations: DataFrame, filters: Filters) -> DataFrame:
    """The photos of kept observations. Of a photo's rows, the one with `_copy` 1 is kept."""
    owners = observations.select("observation_uuid", "species_id", "split", "labelled")
    same = Window.partitionBy("photo_id").orderBy(F.desc("labelled"), *photos.columns[1:])
    whole = same.rowsBetween(Window.unboundedPreceding, Window.unboundedFollowing)
    role = F.xxhash64("species_id", "split")
    allowed = F.col("license").isin([code for code in map(licence, filters.licenses or ()) if code])
    return photos.join(owners.hint("shuffle_hash"), "observation_uuid", "inner").select(
        *photos.columns,
        "species_id",
        (F.min(role).over(whole) != F.max(role).over(whole)).alias("contested"),
        F.row_number().over(same).alias("_copy"),
        (F.lit(True) if filters.licenses is None else F.coalesce(allowed, F.lit(False))).alias("_licensed"),
    )

"""Assigns labelled photos to partitions."""

from collections.abc import Iterator

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import BooleanType

from divshift.config import BlocksSampler, Config, Partition
from divshift.errors import InputError, Problems, first_line
from divshift.jobs.observations import BASE_COLUMNS
from divshift.jobs.splits import grid_cell, split_of
from divshift.schemas import PARTITIONS
from divshift.udfs.samplers import draw_quotas


def check_conditions(spark: SparkSession, config: Config, layer_types: dict[str, pa.DataType]) -> None:
    """Have Spark check every partition's rule against the columns that `observations` will have."""
    types = BASE_COLUMNS | dict.fromkeys(config.events, "boolean")
    types |= {name: from_arrow_type(kind).simpleString() for name, kind in layer_types.items()}
    columns = (f"CAST(NULL AS {kind}) AS `{name}`" for name, kind in types.items())
    empty, problems = spark.range(0).selectExpr(*columns, "ST_Point(0, 0) AS geometry"), Problems()
    for name, rule in config.partitions.items():
        with problems:
            _check_condition(empty, name, rule)
    problems.raise_any()


def assign_partitions(observations: DataFrame, photos: DataFrame, config: Config) -> DataFrame:
    """One row for each labelled photo in each partition that it is in."""
    # Until the end there is a row a photo, and a column of splits for each rule: null where it is no member.
    rules = {f"_split_{index}": entry for index, entry in enumerate(config.partitions.items())}
    members = observations.where("labelled").select(
        "observation_uuid",
        "species_id",
        "observer_id",
        "observed_on",
        *(_split_if_member(rule, config).alias(column) for column, (_, rule) in rules.items()),
        *(_name(name, rule).alias(f"{column}_name") for column, (name, rule) in rules.items() if rule.each),
    )
    rows = photos.where("NOT contested").select("photo_id", "observation_uuid")
    rows = _apply_quotas(rows.join(members, "observation_uuid", "inner"), rules, config.split.seed)
    memberships = F.array(
        *(
            F.struct(
                (F.col(f"{column}_name") if rule.each else F.lit(name)).alias("name"), F.col(column).alias("split")
            )
            for column, (name, rule) in rules.items()
        )
    )
    exploded = rows.select("photo_id", "observation_uuid", "species_id", F.inline(memberships))
    return exploded.where("name IS NOT NULL AND split IS NOT NULL").select("name", *PARTITIONS)


def _split_if_member(rule: Partition, config: Config) -> Column:
    split = F.col("split")
    if isinstance(rule.sampler, BlocksSampler):
        split = split_of(grid_cell(rule.sampler.cell_km), config.split)
    return F.when(F.expr(rule.where), split)


def _name(pattern: str, rule: Partition) -> Column:
    assert rule.each
    before, after = pattern.split("*")
    return F.concat(F.lit(before), F.expr(rule.each).cast("string"), F.lit(after))


def _apply_quotas(rows: DataFrame, rules: dict[str, tuple[str, Partition]], seed: int) -> DataFrame:
    samplers = {
        column: rule.sampler
        for column, (_, rule) in rules.items()
        if rule.sampler and not isinstance(rule.sampler, BlocksSampler)
    }
    if not samplers:
        return rows
    keys = {"_observation_draw": "observation_uuid", "_observer_draw": "observer_id", "_photo_draw": "photo_id"}
    rows = rows.withColumns({draw: F.xxhash64(F.lit(seed), key) for draw, key in keys.items()})

    def draw(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        if whole_species := list(batches):
            yield from draw_quotas(pa.Table.from_batches(whole_species), samplers).to_batches()

    return rows.repartition("species_id").mapInArrow(draw, rows.schema)  # type: ignore[arg-type]


def _check_condition(empty: DataFrame, name: str, rule: Partition) -> None:
    fix = f"Correct it, add the layer that it needs, or take it away with `partitions.{name} = false`."
    try:
        tested = empty.select(F.expr(rule.where).alias("condition"), F.expr(rule.each or "1"))
        empty.where(F.expr(f"({rule.where}) IS NULL")).schema  # noqa: B018  Refuses aggregates and windows.
    except AnalysisException as error:
        cause = first_line(error).split(" SQLSTATE")[0].split("] ", 1)[-1]
        raise InputError(f"partitions.{name}: Spark cannot use {rule.where!r}: {cause} {fix}") from None
    if not isinstance(tested.schema["condition"].dataType, BooleanType):
        raise InputError(f"partitions.{name}: {rule.where!r} is not a condition. Compare it with a value.")
    if not tested._jdf.queryExecution().analyzed().deterministic():
        raise InputError(f"partitions.{name}: {rule.where!r} differs from run to run. Use hash() for chance.")

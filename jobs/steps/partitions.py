"""Assigns labelled photos to partitions."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec

import pyarrow as pa
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import BooleanType

from divshift.config import BlocksSampler, Config, Partition
from divshift.errors import InputError, Problems, first_line
from divshift.jobs.steps.observations import BASE_COLUMNS
from divshift.jobs.steps.splits import grid_cell, split_of
from divshift.udfs.writing import split_column


def check_conditions(spark: SparkSession, config: Config, layer_types: dict[str, pa.DataType]) -> None:
    """Have Spark check every partition's rule against the columns that `observations` will have."""
    types = BASE_COLUMNS | dict.fromkeys(config.events, "boolean")
    types |= {name: from_arrow_type(kind).simpleString() for name, kind in layer_types.items()}
    columns = (f"CAST(NULL AS {kind}) AS `{name}`" for name, kind in types.items())
    empty, problems = spark.range(0).selectExpr(*columns, "ST_Point(0, 0) AS geometry"), Problems()
    for name, rule in config.partitions.items():
        with problems, _unlogged():
            _check_condition(empty, name, rule)
    with problems:
        check_names_differ(config.named_partitions())
    problems.raise_any()


def check_names_differ(named: Iterable[tuple[str, ...]]) -> None:
    """Two rules must not give one name. `named` has each partition's rule and name."""
    rules: dict[str, str] = {}
    for rule, name in named:
        if (other := rules.setdefault(name, rule)) != rule:
            raise InputError(
                f'partitions."{other}" and partitions."{rule}" both give a partition named {name}. '
                'Rename one, or put a word before the *, as in "zone_*".'
            )


def rule_columns(partitions: dict[str, Partition]) -> dict[str, tuple[str, Partition]]:
    return {split_column(index): entry for index, entry in enumerate(partitions.items())}


def memberships(observations: DataFrame, photos: DataFrame, has_photos: bool, config: Config) -> DataFrame:
    """A row for each labelled photo, with its split under each rule and its draws. A task has whole species.

    Where the source has no photos at all, each labelled observation stands for one.
    """
    rules = rule_columns(config.partitions)
    members = observations.where("labelled").select(
        *("observation_uuid", "species_id", "observer_id", "observed_on"),
        *(_split_if_member(rule, config).alias(column) for column, (_, rule) in rules.items()),
        *(_name(name, rule).alias(f"{column}_name") for column, (name, rule) in rules.items() if rule.each),
    )
    # Shuffled by species alone, the join's result needs no second shuffle.
    members = members.repartition("species_id").hint("shuffle_hash")
    rows = photos.where("NOT contested").select("photo_id", "observation_uuid", "species_id").repartition("species_id")
    keys = {"_observation_draw": "observation_uuid", "_observer_draw": "observer_id", "_photo_draw": "photo_id"}
    draws = {draw: F.xxhash64(F.lit(config.split.seed), key) for draw, key in keys.items()}
    return rows.join(members, ["species_id", "observation_uuid"], "inner" if has_photos else "right").withColumns(draws)


def _split_if_member(rule: Partition, config: Config) -> Column:
    split = F.col("split")
    if isinstance(rule.sampler, BlocksSampler):
        split = split_of(grid_cell(rule.sampler), config.split)
    return F.when(F.expr(rule.where), split)


def _name(pattern: str, rule: Partition) -> Column:
    assert rule.each
    before, after = pattern.split("*")
    return F.concat(F.lit(before), F.expr(rule.each).cast("string"), F.lit(after))


@contextmanager
def _unlogged() -> Iterator[None]:
    """PySpark logs a query's fault, with its Java trace, before it raises it."""

    def drop(record: logging.LogRecord) -> bool:
        return False

    # Spark 4 wants to make these loggers itself, as a class of its own.
    get_logger = (
        import_module("pyspark.logger").PySparkLogger.getLogger if find_spec("pyspark.logger") else logging.getLogger
    )
    loggers = [get_logger(f"{kind}QueryContextLogger") for kind in ("SQL", "DataFrame")]
    for logger in loggers:
        logger.addFilter(drop)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(drop)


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

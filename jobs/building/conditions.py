"""The rules of partitions, which users write in Spark SQL: checks them, and tests rows against them."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec

import pyarrow as pa
from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import BooleanType
from upath import UPath

from divshift.config import Config, Partition
from divshift.errors import InputError, Problems, first_line
from divshift.io import files
from divshift.jobs.spark import parquet
from divshift.jobs.spark.memory import memory_explained
from divshift.store import own_files
from divshift.udfs.building.observations import BASE_COLUMNS
from divshift.udfs.building.partitions import Rules, rule_columns
from divshift.udfs.building.writing import part_folder
from divshift.udfs.sources.carried import GBIF_KEYS, carried_names


def check_conditions(spark: SparkSession, config: Config, layer_types: dict[str, pa.DataType]) -> None:
    """Have Spark check every partition's rule against the columns that `observations` will have."""
    types = BASE_COLUMNS | GBIF_KEYS | dict.fromkeys(carried_names(config.source).values(), "string")
    types |= dict.fromkeys(config.events, "boolean")
    empty = _empty(spark, types, layer_types)
    problems = Problems()
    for name, rule in config.partitions.items():
        with problems, _unlogged():
            _check_condition(empty, name, rule)
    with problems:
        check_names_differ(config.named_partitions())
        for _, name in config.named_partitions():
            part_folder(UPath(), "name", name)
    problems.raise_any()


def rules_of_places(
    spark: SparkSession, config: Config, layer_types: dict[str, pa.DataType], with_regions: bool
) -> Rules:
    """The rules that ask only where a point is, less that of the regions themselves."""
    known = ["longitude", "latitude", *(["region"] if with_regions else [])]
    empty = _empty(spark, {name: BASE_COLUMNS[name] for name in known}, layer_types)
    rules = {}
    for column, (name, rule) in rule_columns(config.partitions).items():
        if not (rule.sampler or (rule.takes_all and rule.each in (None, "region"))):
            with suppress(InputError), _unlogged():
                _check_condition(empty, name, rule)
                rules[column] = name, rule
    return rules


def _empty(spark: SparkSession, types: dict[str, str], layer_types: dict[str, pa.DataType]) -> DataFrame:
    types = types | {name: from_arrow_type(kind).simpleString() for name, kind in layer_types.items()}
    columns = (f"CAST(NULL AS {kind}) AS `{name}`" for name, kind in types.items())
    return spark.range(0).selectExpr(*columns, "ST_Point(0, 0) AS geometry")


def check_names_differ(named: Iterable[tuple[str, ...]]) -> None:
    """Two rules must not give one name. `named` has each partition's rule and name."""
    rules: dict[str, str] = {}
    for rule, name in named:
        if (other := rules.setdefault(name, rule)) != rule:
            raise InputError(
                f'partitions."{other}" and partitions."{rule}" both give a partition named {name}. '
                'Rename one, or put a word before the *, as in "zone_*".'
            )


def _with_conditions(observations: DataFrame, rules: Rules) -> DataFrame:
    """Where each row is stored, and in each rule's column whether it meets the rule. Spark reads no other column."""
    return observations.withColumn("geometry", F.expr("ST_Point(longitude, latitude)")).select(
        *("region", "_metadata.file_name", "_metadata.row_index"),
        *(F.expr(rule.where).alias(column) for column, (_, rule) in rules.items() if not rule.takes_all),
        *(_name(name, rule).alias(f"{column}_name") for column, (name, rule) in rules.items() if rule.each),
    )


def tested_files(spark: SparkSession, table: UPath, rules: Rules, folder: UPath) -> list[UPath]:
    """Have Spark test the rules on a table that is partitioned by region, and list its files that have rows."""
    _write_tested(parquet.read(spark, table, "region"), rules, folder)
    return [path for path in own_files.parquet_files(folder) if files.footer(path).num_rows]


def _write_tested(observations: DataFrame, rules: Rules, folder: UPath) -> None:
    """A rule may fail only on some value, as when it divides by zero. Each is then tried alone, to say which."""
    try:
        with _unlogged():
            parquet.write(_with_conditions(observations, rules), folder)
    except (PySparkException, Py4JJavaError):
        _try(observations, {})
        for column, (name, rule) in rules.items():
            try:
                _try(observations, {column: (name, rule)})
            except (PySparkException, Py4JJavaError) as error:
                raise InputError(
                    f"partitions.{name}: it fails on some observations: {_cause(error).split('. ')[0]}. "
                    "Guard it, as with CASE, try_cast or try_divide."
                ) from None
        raise


def _try(observations: DataFrame, rules: Rules) -> None:
    with _unlogged(), memory_explained():  # Too little memory is no fault of a rule's.
        _with_conditions(observations, rules).write.format("noop").mode("overwrite").save()


def _cause(error: Exception) -> str:
    """Spark's own words, less their codes."""
    coded = re.search(r"\[[A-Z_.]+\] (.*)", str(error)) or re.search(r"\w+Exception: (.*)", str(error))
    return (coded[1] if coded else first_line(error)).split(" SQLSTATE")[0]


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
        raise InputError(f"partitions.{name}: Spark cannot use {rule.where!r}: {_cause(error)} {fix}") from None
    if not isinstance(tested.schema["condition"].dataType, BooleanType):
        raise InputError(f"partitions.{name}: {rule.where!r} is not a condition. Compare it with a value.")
    if not tested._jdf.queryExecution().analyzed().deterministic():
        raise InputError(f"partitions.{name}: {rule.where!r} differs from run to run. Use hash() for chance.")

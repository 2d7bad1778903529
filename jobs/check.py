"""Looks for everything that would stop a build, without scanning the dump."""

from collections.abc import Iterator, Sequence

from divshift.config import Config
from divshift.config_file import load_config
from divshift.dated_dumps import with_dump_chosen
from divshift.errors import Problems
from divshift.jobs import jvm
from divshift.jobs.inputs import checked_dump, checked_layers
from divshift.jobs.partitions import check_conditions
from divshift.jobs.session import enable_sedona, spark_session
from divshift.udfs.dump import open_tables
from divshift.udfs.layers import Layers, cut_polygons


def check(path: str, overrides: Sequence[str]) -> Iterator[str]:
    """Yields what is in order, and at the end raises all that is not."""
    problems, config, layers, can_start = Problems(), None, None, False
    with problems:
        yield f"Java at {jvm.java_home()}"
        yield f"Jars {', '.join(jar.name for jar in jvm.sedona_jars())}"
        can_start = True
    with problems:
        config = load_config(path, overrides)
        yield f"Config {path}"
    if config:
        with problems:
            yield _check_dump(config)
        with problems:
            layers = checked_layers(config)
            cut_polygons(layers)
            yield f"The regions, and {len(layers.paths)} layers that overlap them"
        if can_start:
            with problems:
                yield from _check_spark(config, layers)
    problems.raise_any()


def _check_dump(config: Config) -> str:
    config = with_dump_chosen(config)
    dump, found = config.source.dump, checked_dump(config)
    if not isinstance(found, list) or found[0].table:
        return f"The headers of {dump}"
    table = next(open_tables(found[0], config.source.date_order, []))
    return f"The header of {table.name} in {dump}. Its other tables lie too deep to look at"


def _check_spark(config: Config, layers: Layers | None) -> Iterator[str]:
    with spark_session(config, None) as spark:
        enable_sedona(spark)
        yield f"Spark {spark.version} with Sedona"
        if layers:
            check_conditions(spark, config, layers.types)
            yield f"The conditions of {len(config.partitions)} partitions"

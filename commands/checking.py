"""Looks for everything that would stop a build, without scanning the dump."""

from collections.abc import Callable, Iterator, Sequence

from divshift.config import Config
from divshift.config_file import load_config
from divshift.errors import Problems
from divshift.io.files import Place
from divshift.jobs.building.conditions import check_conditions
from divshift.jobs.building.inputs import checked_layers
from divshift.jobs.spark import jvm
from divshift.jobs.spark.session import enable_sedona, spark_session
from divshift.stats.remedies.registry import chosen_remedies
from divshift.udfs.layers.layers import Layers
from divshift.udfs.sources.registry import find_source
from divshift.upkeep.dated_dumps import with_dump_chosen


def check(config: Place, overrides: Sequence[str] = (), on_each: Callable[[str], None] | None = None) -> list[str]:
    """Returns what is in order, or raises all that is not. `on_each` hears of each thing in order as it is found."""
    found = []
    for finding in _check(config, overrides):
        found.append(finding)
        if on_each:
            on_each(finding)
    return found


def _check(path: Place, overrides: Sequence[str]) -> Iterator[str]:
    problems = Problems()
    config = None
    layers = None
    can_start = False
    with problems:
        yield f"Java at {jvm.java_home()}"
        yield f"Jars {', '.join(jar.name for jar in jvm.sedona_jars())}"
        can_start = True
    with problems:
        config = load_config(path, overrides)
        chosen_remedies(config.study, config.training)
        yield f"Config {path}"
    if config:
        with problems:
            dated = with_dump_chosen(config)
            yield from find_source(dated).check(thorough=True)
            yield f"The headers of {dated.source.dump}"
        with problems:
            layers = checked_layers(config)
            layers.cut().joinables()
            yield f"The regions, and {len(layers.others)} layers that overlap them"
        if can_start:
            with problems:
                yield from _check_spark(config, layers)
    problems.raise_any()


def _check_spark(config: Config, layers: Layers | None) -> Iterator[str]:
    with spark_session(config.spark, None) as spark:
        enable_sedona(spark)
        yield f"Spark {spark.version} with Sedona"
        if layers:
            check_conditions(spark, config, layers.types)
            yield f"The conditions of {len(config.partitions)} partitions"

"""The ways in which an audit classes records, each with what was there to be recorded in every class."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise

import numpy as np
import polars as pl
from numpy.typing import NDArray

from divshift.config import Config, LayerConfig
from divshift.stats.audit.records import LAYER_M, placed_within

MOST_CLASSES = 100
FEW_VALUES = 48
BINS = 5
OTHER = "other"
SEASONS = ["December to February", "March to May", "June to August", "September to November"]
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
DAY = pl.col("observed_on")
STRAY_SHARE = 0.01


@dataclass(frozen=True)
class Subject:
    """Each class of it has a `code`, which is null for a record that does not count."""

    kind: str
    name: str
    values: list[str | None]  # What each class is called. One with no name is only the rest.
    code: pl.Expr
    available: NDArray[np.int64]  # Its days, species or lattice points.
    is_sampled: bool = False  # Whether those are a sample, as a lattice is.
    regions: tuple[str, ...] = ()  # If it has any, its classes come again for each.

    @classmethod
    def over(cls, there: pl.DataFrame, kind: str, name: str, values: list[str | None], code: pl.Expr) -> "Subject":
        counts = np.bincount(there.select(code.drop_nulls().cast(pl.Int64)).to_series(), minlength=len(values))
        return cls(kind, name, values, code, counts)

    def of_places(self, grain_m: float) -> "Subject":
        return replace(self, code=pl.when(placed_within(grain_m)).then(self.code), is_sampled=True)


@dataclass(frozen=True)
class Variable:
    """A layer's column, as an audit sees it."""

    name: str
    entry: str  # Its entry in the config, which may give several columns.
    config: LayerConfig
    of_classes: bool
    grain_m: float

    @classmethod
    def of(cls, values: pl.Series, own_grain_m: float, cell_m: float, config: Config) -> "Variable":
        entry = config.layer_entry(values.name)
        of_classes = holds_classes(config, values)
        grain_m = max(own_grain_m, min(cell_m, LAYER_M))
        return cls(values.name, entry, config.layers[entry], of_classes, grain_m)

    @property
    def is_water(self) -> pl.Expr:
        if not self.config.water:
            return pl.lit(False)
        as_text = pl.col(self.name).cast(pl.String).str.strip_suffix(".0")
        return as_text.is_in(list(map(str, self.config.water))).fill_null(False)

    def amount(self, value: float) -> str:
        return f"{value:z,.10g}" + (" m" if self.config.distance else "")


def holds_classes(config: Config, values: pl.Series) -> bool:
    """Say whether a layer's values are names rather than amounts."""
    own = config.layers[config.layer_entry(values.name)]
    kind = values.dtype
    if not kind.is_numeric():
        return True
    if own.classes is not None:
        return bool(own.classes)
    is_few = (kind.is_integer() or bool(own.field)) and values.n_unique() <= FEW_VALUES
    return is_few or bool(own.labels) or values.name == config.study.land_use_layer


def rounded(value: float) -> float:
    return float(f"{value:.3g}")


def period_of(years: pl.DataFrame) -> tuple[date, date]:
    """Give the first and last day of the records, less a few strays beyond an empty year, which may be mistyped.

    `years` has each `year` in order, with its number of `records` and its `first` and `last` day.
    """
    most_strays = max(1, STRAY_SHARE * int(years["records"].sum()))

    def without_strays(rows: pl.DataFrame) -> pl.DataFrame:
        is_before_a_gap = pl.col("year").diff(-1).abs() > 1
        is_few = pl.col("records").cum_sum() <= pl.min_horizontal(most_strays, (pl.col("records").sum() - 1) // 2)
        strays = rows.select((is_before_a_gap & is_few).arg_true().max() + 1).item()
        return rows.slice(strays or 0)

    kept = without_strays(without_strays(years).reverse())
    return kept["first"][-1], kept["last"][0]


def of_time(first: date, last: date, events: Mapping[str, pl.Expr]) -> Iterator[Subject]:
    """Class the records of a period by year, season, weekday and event, against its days.

    An event's expression is null in a year with no dates.
    """
    days = pl.date_range(first, last, eager=True).alias("observed_on").to_frame()
    in_period = pl.when(DAY.is_between(first, last))
    years: list[str | None] = [*map(str, range(first.year, last.year + 1))]
    yield Subject.over(days, "year", "year", years, in_period.then(DAY.dt.year() - first.year))
    yield Subject.over(days, "season", "season", [*SEASONS], in_period.then(DAY.dt.month() % 12 // 3))
    yield Subject.over(days, "weekday", "weekday", [*WEEKDAYS], in_period.then(DAY.dt.weekday() - 1))
    for name, during in events.items():
        yield Subject.over(days, "event", name, [None, name], in_period.then(during.cast(pl.Int8)))


def of_taxa(species: pl.DataFrame) -> Subject:
    """Class records by family, against each family's share of the species that were recorded."""
    values, code = _classes(species["family"])
    codes = species.select(code).to_series()
    by_species = pl.col("species_id").replace_strict(species["species_id"], codes, default=None)
    return Subject.over(species, "taxon", "family", [*values, None], by_species)


def of_regions(background: pl.DataFrame, region_m: float) -> Subject:
    """Class records by region. `region_m` is about how wide a region is."""
    values, code = _classes(background["region"].cast(pl.String), len(background))
    return Subject.over(background, "region", "region", [*values, None], code).of_places(region_m / 4)


def of_layer(background: pl.DataFrame, variable: Variable) -> Subject:
    """Class records by a layer's classes, or else by the amounts that part the area into fifths."""
    if variable.of_classes:
        classes, code = _classes(background[variable.name])
        values: list[str | None] = [*map(variable.config.label, classes), OTHER]
    else:
        amounts = background[variable.name].drop_nulls().to_numpy()
        fifths = np.quantile(amounts, np.arange(1, BINS) / BINS) if len(amounts) else []
        edges = sorted(set(map(rounded, fifths))) or [0.0]
        code = pl.sum_horizontal((pl.col(variable.name) > edge for edge in edges), ignore_nulls=False)
        names = list(map(variable.amount, edges))
        values = [f"up to {names[0]}", *(f"{low} to {high}" for low, high in pairwise(names)), f"over {names[-1]}"]
    return Subject.over(background, "layer", variable.name, values, code).of_places(variable.grain_m)


def of_partitions(background: pl.DataFrame, rule: str, member: pl.Expr, grain_m: float) -> Iterator[Subject]:
    """Class records by partition, over the whole area and then in each region.

    `member` is a partition's name, "" for none, or null.
    """
    values, code = _classes(background.select(member.alias("member")).to_series(), of=member)
    names: list[str | None] = [*(value or None for value in values), None]
    yield Subject.over(background, "partition", rule, names, code).of_places(grain_m)
    regions = background["region"].cast(pl.String).unique().sort()
    if len(regions) > 1:
        region = pl.col("region").cast(pl.String).replace_strict(regions, range(len(regions)), default=None)
        within = Subject.over(background, "partition", rule, names * len(regions), region * len(names) + code)
        yield replace(within, regions=tuple(regions)).of_places(grain_m)


def _classes(values: pl.Series, most: int = MOST_CLASSES, of: pl.Expr | None = None) -> tuple[list[str], pl.Expr]:
    """Give the commonest values in order, and the code of each. Any other has the code after theirs."""
    counts = values.drop_nulls().alias("value").value_counts().sort("count", "value", descending=[True, False])
    classes = counts["value"].head(most).sort()
    column = pl.col(values.name).cast(values.dtype) if of is None else of
    code = column.replace_strict(classes, range(len(classes)), default=len(classes), return_dtype=pl.Int32)
    return classes.to_list(), pl.when(column.is_not_null()).then(code)

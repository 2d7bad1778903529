"""An area's climate space, and the part of it that has no records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from divshift.earth.space import Floats
from divshift.stats.audit.subjects import Subject, Variable

STEPS = 20
CLIMATES = {**dict.fromkeys(["first_axis", "second_axis", "records"], pl.Int64), "available": pl.Float64}


@dataclass(frozen=True)
class Climates:
    """A grid over the first two principal components of some layers."""

    layers: list[str]
    code: pl.Expr
    subject: Subject  # To count records by. Its classes are not tested one by one.

    @classmethod
    def of(cls, background: pl.DataFrame, variables: Sequence[Variable]) -> Self | None:
        varying = [each for each in variables if not each.of_classes and background[each.name].std()]
        names = [each.name for each in varying]
        if len(values := background.select(names).drop_nulls().cast(pl.Float64).to_numpy()) < STEPS:
            return None
        deviations = values.std(axis=0) + 1e-12
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((values / deviations).T)))
        code = pl.lit(0)
        for order in range(min(np.count_nonzero(variances > 1e-6), 2)):
            axis = axes[:, -1 - order]
            weights = axis * np.sign(axis[np.abs(axis).argmax()]) / deviations
            parts = (pl.col(name).cast(pl.Float64) * weight for name, weight in zip(names, weights, strict=True))
            along = (pl.sum_horizontal(parts, ignore_nulls=False) - (values @ weights).min()) / np.ptp(values @ weights)
            code += (along * STEPS).floor().clip(0, STEPS - 1).cast(pl.Int32) * STEPS**order
        subject = Subject.over(background, "climate", "climate", [None] * STEPS**2, code)
        return cls(names, code, subject.of_places(min(each.grain_m for each in varying)))

    def lacks(self, records: Floats) -> pl.Expr:
        """Whether a point's climate has none of these records, which are by class."""
        return self.code.is_in(np.flatnonzero(records == 0).tolist()).fill_null(False)

    def table(self, records: Floats) -> pl.DataFrame:
        """A row for each climate that the area has."""
        (second, first), there = np.divmod(np.arange(STEPS**2), STEPS), self.subject.available
        columns = [first, second, records.astype(np.int64), there / there.sum()]
        return pl.DataFrame(columns, CLIMATES, orient="col").filter(there > 0)

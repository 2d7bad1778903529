"""An area's climate space, and the part of it that has no records."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from divshift.earth.space import Floats
from divshift.stats.audit.subjects import Subject, Variable

STEPS = 20
LEAST_VARIANCE = 1e-6  # A component with less is only rounding.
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
        values = background.select(names).drop_nulls().cast(pl.Float64).to_numpy()
        if len(values) < STEPS:
            return None
        deviations = values.std(axis=0) + 1e-12
        correlations = np.atleast_2d(np.cov((values / deviations).T))
        variances, axes = np.linalg.eigh(correlations)  # The largest comes last.
        components = min(np.count_nonzero(variances > LEAST_VARIANCE), 2)
        code = pl.lit(0)
        for order in range(components):
            axis = axes[:, -1 - order]
            # An eigenvector's sign is arbitrary, so its largest entry is made positive.
            sign = np.sign(axis[np.abs(axis).argmax()])
            weights = axis * sign / deviations
            parts = (pl.col(name).cast(pl.Float64) * weight for name, weight in zip(names, weights, strict=True))
            score = pl.sum_horizontal(parts, ignore_nulls=False)
            in_the_area = values @ weights
            along = (score - in_the_area.min()) / np.ptp(in_the_area)
            step = (along * STEPS).floor().clip(0, STEPS - 1).cast(pl.Int32)
            code += step * STEPS**order
        subject = Subject.over(background, "climate", "climate", [None] * STEPS**2, code)
        return cls(names, code, subject.of_places(min(each.grain_m for each in varying)))

    def lacks(self, records: Floats) -> pl.Expr:
        """Test whether a point's climate has no records. `records` has the count of each climate."""
        return self.code.is_in(np.flatnonzero(records == 0).tolist()).fill_null(False)

    def table(self, records: Floats) -> pl.DataFrame:
        """Give a row for each climate that the area has."""
        second, first = np.divmod(np.arange(STEPS**2), STEPS)
        there = self.subject.available
        columns = [first, second, records.astype(np.int64), there / there.sum()]
        return pl.DataFrame(columns, CLIMATES, orient="col").filter(there > 0)

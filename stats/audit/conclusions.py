"""Judges all of an audit's comparisons together, so that even sampling gives no finding 95 times in 100."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from divshift.earth.space import Floats
from divshift.stats.audit.effort import Effort
from divshift.stats.audit.observers import Turnout, judge_turnout
from divshift.stats.audit.shares import SHARES, compare, tests_in
from divshift.stats.audit.subjects import Subject

ALPHA = 0.05


@dataclass(frozen=True)
class Conclusions:
    shares: pl.DataFrame
    effort: pl.DataFrame
    turnout: Turnout


def conclude(
    subjects: Sequence[Subject], sums: Sequence[Floats], turnout: Counter[int], effort: Effort, min_observers: int
) -> Conclusions:
    """Each kind of comparison has an equal part of the chance of error, and shares that among its rows (Bonferroni)."""
    tests = Counter(observers=1, effort=len(effort.terms))
    for subject, its_sums in zip(subjects, sums, strict=True):
        tests[subject.kind] += tests_in(subject, its_sums)
    kinds_tested = sum(count > 0 for count in tests.values())
    alphas = {kind: ALPHA / kinds_tested / max(count, 1) for kind, count in tests.items()}
    shares = (compare(each, own, alphas[each.kind], min_observers) for each, own in zip(subjects, sums, strict=True))
    return Conclusions(
        pl.concat([pl.DataFrame(schema=SHARES), *shares]),
        effort.table(alphas["effort"]),
        judge_turnout(turnout, alphas["observers"]),
    )

"""Tells photos that are gone from a source that is down. A failure is final only if the source was up."""

from collections import Counter
from dataclasses import dataclass

from divshift.photos.statuses import Status

# Fewer failures than this, or as many as chance would give this often, are no outage.
FEWEST = 5
CHANCE = 0.001


@dataclass(frozen=True)
class Evidence:
    """This is what a whole job saw."""

    known: Counter[str]  # How some photos that were fetched before ended, when asked for again.
    gone: Counter[str]  # The same, for some that seemed gone for good.
    new: int  # The photos first asked for in this job, or in the outage that it follows.
    failed: int  # Those of them that failed in this job,
    passing: int  # and those that were unavailable.
    usual: float | None  # The share that failed in the month before.


def outage(seen: Evidence, max_failing: float, hopeless_share: float) -> str | None:
    """Say why the failures are the source's fault, if they are.

    With no month before, it takes `hopeless_share` of them.
    """
    if max_failing == 1:
        return None
    lost = seen.known.total() - seen.known[Status.OK]
    if lost > seen.known.total() / 2:
        return f"{lost} of {seen.known.total()} photos that it gave before now fail"
    if back := seen.gone[Status.OK]:
        return f"{back} of {seen.gone.total()} photos that seemed gone came at a second try"
    if seen.usual is None:
        too_many = seen.new > 0 and seen.failed >= hopeless_share * seen.new
        too_many |= _beyond(seen.passing, seen.new, max_failing)
    else:
        too_many = _beyond(seen.failed, seen.new, seen.usual + max_failing)
    if not too_many:
        return None
    before = "" if seen.usual is None else f", against {seen.usual:.1%} the month before"
    return f"{seen.failed:,} of {seen.new:,} new photos failed{before}"


def _beyond(failed: int, tried: int, share: float) -> bool:
    """Tell by a one-sided exact binomial test whether photos fail more often than this share."""
    from scipy.stats import binom  # Slow to load, and most jobs have no failures to judge.

    if failed < FEWEST or share >= 1:
        return False
    p_value = binom.sf(failed - 1, tried, share)
    return bool(p_value < CHANCE)

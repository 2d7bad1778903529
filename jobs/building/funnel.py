"""Counts what became of every observation of the dump."""

from collections import Counter

import polars as pl

from divshift.config import SourceConfig
from divshift.errors import InputError
from divshift.io import files
from divshift.store import Draft
from divshift.store.schemas import FUNNEL
from divshift.udfs.sources.cleaning import REASONS


def check_enough(source: SourceConfig, funnel: Counter[str]) -> None:
    """A build that would keep nothing says which rules took the rows."""
    if sum(funnel[reason] for reason in REASONS) == funnel["rows"]:
        taken = [
            f"\n  {reason}: {funnel[reason]:,}" + (f" (see {key})" if key else "")
            for reason, key in REASONS.items()
            if funnel[reason]
        ]
        raise InputError(
            f"{source.dump}: none of its {funnel['rows']:,} observations would be kept. "
            f"Loosen the rules that dropped them:{''.join(taken)}"
        )


def write_funnel(funnel: Counter[str], draft: Draft) -> None:
    steps = [(step, reason, funnel[reason]) for step, reason in enumerate([*REASONS, "kept"], start=1)]
    assert sum(count for _, _, count in steps) == funnel["rows"], "the funnel must add up to the input"
    files.write_parquet(draft.table("funnel") / "funnel.parquet", pl.DataFrame(steps, FUNNEL, orient="row"))

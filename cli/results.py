"""Prints rows of `results`."""

from typing import Any

import polars as pl

from divshift.cli.printing import print_table, printable
from divshift.stats.pair import TOO_SMALL

HEADLINE = {"top1_obs": "Top1-Obs", "top1_spec": "Top1-Spec", "top1_wgt": "Top1-Wgt", "top1_luc": "Top1-LUC"}

Row = dict[str, Any]


def show_results(results: pl.DataFrame) -> None:
    """A block for each pair's plain model, and a line for each that is too small."""
    pairs = results.partition_by("bias", "train", "test", "seed", maintain_order=True)
    for rows in pairs:
        if rows["verdict"][0] != TOO_SMALL:
            _show_pair(rows, several_seeds=results["seed"].n_unique() > 1)
    small = (
        results.filter(verdict=TOO_SMALL, remedy="none")
        .select("bias", "train", "test", "note")
        .unique(maintain_order=True)
    )
    if len(small):
        print()
        print_table(["too small", "train", "test", "because it has"], small.iter_rows())


def _show_pair(rows: pl.DataFrame, several_seeds: bool) -> None:
    by_key = {(row["remedy"], row["metric"], row["comparison"]): row for row in rows.iter_rows(named=True)}
    first = by_key["none", "top1_obs", "paper"]
    shifts = first["train"] != first["test"]
    title = (
        f"{first['bias']}: {first['train']}"
        + f" -> {first['test']}" * shifts
        + f", seed {first['seed']}" * several_seeds
    )
    print(f"\n{printable(title)}  (run {first['run']})")
    print(
        f"  Trained on {first['train_photos']:,} photos. Tested on {first['photos']:,} photos of "
        f"{first['species']:,} species by {first['observers']:,} observers{_absent(first)}.\n"
        f"  Coverage {first['coverage']:.1%}; top-1 over all test photos {first['all_photos']:.3f}. "
        f"JSD {first['jsd']:.3f}; with no shift it would be {first['jsd_floor'] or 0:.3f}."
    )
    sides = [
        (name, by_key["none", metric, "matched"], by_key["none", metric, "paper"]) for metric, name in HEADLINE.items()
    ]
    if not shifts:
        lines = [(name, paper["shifted"], _interval(paper, "shifted", "")) for name, _, paper in sides]
        print_table(["metric", "accuracy", "95% interval"], lines, indent="  ")
        return
    print_table(
        ["metric", "in domain", "shifted", "matched diff", "95% interval", "verdict", "paper diff", "verdict"],
        [
            (
                name,
                matched["in_domain"],
                matched["shifted"],
                matched["diff"],
                _interval(matched),
                _verdict(matched),
                paper["diff"],
                _verdict(paper),
            )
            for name, matched, paper in sides
        ],
        indent="  ",
    )


def _absent(row: Row) -> str:
    counts = {"unavailable": "could not be fetched", "left_out": "were of observations that it learnt from"}
    return "".join(f"; {row[key]:,} more {why}" for key, why in counts.items() if row[key])


def _interval(row: Row, figure: str = "diff", sign: str = "+") -> str | None:
    return None if row[figure] is None else f"{row[figure + '_low']:{sign}.3f} to {row[figure + '_high']:{sign}.3f}"


def _verdict(row: Row) -> str | None:
    return row["verdict"] and row["verdict"] + ", inconclusive" * row["inconclusive"]

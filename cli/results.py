"""Prints rows of `results`."""

from typing import Any

import polars as pl

from divshift.cli.printing import print_table, printable
from divshift.stats.pair import TOO_SMALL

HEADLINE = {"top1_obs": "Top1-Obs", "top1_spec": "Top1-Spec", "top1_wgt": "Top1-Wgt", "top1_luc": "Top1-LUC"}

Row = dict[str, Any]


def show_distances(results: pl.DataFrame) -> None:
    columns = [
        "bias",
        "train",
        "test",
        "train_photos",
        "photos",
        "species",
        "observers",
        "coverage",
        "jsd",
        "jsd_floor",
    ]
    header = [name.replace("_", " ") for name in columns]
    print_table([*header, "too small"], results.select(*columns, "note").iter_rows())


def show_results(results: pl.DataFrame) -> None:
    """A block for each pair, and a line for each that is too small."""
    for rows in results.partition_by("bias", "train", "test", maintain_order=True):
        if rows["verdict"][0] != TOO_SMALL:
            first_seed = rows.filter(seed=rows["seed"][0])
            _show_pair(first_seed)
            _show_spread(rows)
            _show_remedies(first_seed)
    small = (
        results.filter(verdict=TOO_SMALL, remedy="none")
        .select("bias", "train", "test", "note")
        .unique(maintain_order=True)
    )
    if len(small):
        print()
        print_table(["too small", "train", "test", "because it has"], small.iter_rows())


def _show_pair(rows: pl.DataFrame) -> None:
    by_key = {(row["remedy"], row["metric"], row["comparison"]): row for row in rows.iter_rows(named=True)}
    first = by_key["none", "top1_obs", "paper"]
    shifts = first["train"] != first["test"]
    title = f"{first['bias']}: {first['train']}" + f" -> {first['test']}" * shifts
    print(f"\n{printable(title)}  (run {first['run']})")
    print(
        f"  Trained on {first['train_photos']:,} photos. Tested on {first['photos']:,} photos of "
        f"{first['species']:,} species by {first['observers']:,} observers{_absent(first)}.\n"
        f"  Coverage {first['coverage']:.1%}; top-1 over all test photos {first['all_photos']:.3f}. "
        f"JSD {first['jsd']:.3f}; with no shift it would be {first['jsd_floor'] or 0:.3f}."
    )
    if adaptive := by_key.get(("none", "glc_adaptive30", "paper")):
        top = by_key["none", "glc_top30", "paper"]
        print(
            f"  Each photo here is a place. Over all of them, top-30 is {top['shifted']:.3f}, and adaptive top-30 is "
            f"{adaptive['shifted']:.3f} with {adaptive['set_size']:.1f} species a place."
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


def _show_spread(rows: pl.DataFrame) -> None:
    figure, comparison = ("shifted", "paper") if rows["train"][0] == rows["test"][0] else ("diff", "matched")
    seeds = rows.filter(remedy="none", metric="top1_obs", comparison=comparison)[figure].to_numpy()
    if len(seeds) > 1:
        print(
            f"  Over {len(seeds)} seeds, Top1-Obs{' diff' * (figure == 'diff')} has mean {seeds.mean():.3f} and "
            f"standard deviation {seeds.std(ddof=1):.3f}, from {seeds.min():.3f} to {seeds.max():.3f}."
        )


def _show_remedies(rows: pl.DataFrame) -> None:
    models = rows.filter(metric="top1_obs", comparison="matched").to_dicts()
    if mix := models[0]["mix"]:
        print(f"  Of the Top1-Obs diff, {mix:+.3f} is species mix and {models[0]['appearance']:+.3f} appearance.")
    if len(models) > 1:
        print_table(
            ["remedy", "trained on", "top-1, all shifted photos", "matched diff", "95% interval"],
            [
                (row["remedy"], row["train_photos"], row["all_photos"], row["diff"], _interval(row) or row["verdict"])
                for row in models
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

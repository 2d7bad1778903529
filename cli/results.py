"""Prints what a study found. The rest is in the report, and in SQL."""

from __future__ import annotations

from textwrap import fill
from typing import TYPE_CHECKING, Any

from divshift.cli.printing import print_table
from divshift.errors import printable

if TYPE_CHECKING:
    from divshift.commands.studying import Measured
    from divshift.stats.leaderboard import Leaderboards

WIDTH = 110
OF_ONE_MODEL = {"obs": "Obs", "spec": "Spec", "wgt": "Wgt", "luc": "LUC"}

Row = dict[str, Any]


def show_distances(measured: Measured) -> None:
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
    print_table([*header, "not compared, since"], measured.results.select(*columns, "note").iter_rows())
    print(f"\nThe report is {measured.report}")


def show_findings(findings: list[tuple[str, str]]) -> None:
    for claim, figures in findings:
        print(f"\n{printable(claim)}\n{fill(printable(figures), WIDTH, initial_indent='  ', subsequent_indent='  ')}")


def show_study(measured: Measured) -> None:
    """Print the findings, and a line for each pair that was compared."""
    studied = measured.studied
    print(printable(f"Results for {studied.recipe}"))
    show_findings(measured.findings)
    rows = studied.compared
    if len(rows):
        print(
            f"\nMatched {studied.accuracy}. An interval is the pair's own; a finding allows for all its bias's pairs."
        )
        header = ["train", "test", studied.items, "in domain", "shifted", "diff", "95% interval", "coverage", "finding"]
        columns = ("train", "test", "photos", "in_domain", "shifted", "diff")
        lines = (
            (*(row[name] for name in columns), _interval(row, "diff", "+"), row["coverage"], row["finding"])
            for row in rows.iter_rows(named=True)
        )
        print_table(header, lines)
    for remark in measured.remarks:
        print(f"\n{printable(remark)}")
    if measured.report:
        print(f"\nThe report is {measured.report}")


def show_model(measured: Measured) -> None:
    """Print one model's accuracy on its own partition."""
    studied = measured.studied
    first = studied.headlines.row(0, named=True)
    items = studied.items
    by_metric = {row["metric"]: row for row in measured.results.filter(comparison="paper").iter_rows(named=True)}
    print(f"{printable(first['train'])}  (run {first['run']})")
    print(
        f"  Trained on {first['train_photos']:,} {items}. Tested on {first['photos']:,} {items} of "
        f"{first['species']:,} species by {first['observers']:,} named observers{_absent(first)}.\n"
        f"  Coverage {first['coverage']:.1%}; top-{first['top']} over all test {items} {first['all_photos']:.3f}."
    )
    if adaptive := by_metric.get("glc_adaptive30"):
        print(
            f"  GeoLifeCLEF's top-30 is {by_metric['glc_top30']['shifted']:.3f}, and its adaptive top-30 is "
            f"{adaptive['shifted']:.3f} with {adaptive['set_size']:.1f} species a place."
        )
    rows = {f"Top{first['top']}-{name}": by_metric[f"top{first['top']}_{key}"] for key, name in OF_ONE_MODEL.items()}
    lines = [(name, row["shifted"], _interval(row, "shifted", "")) for name, row in rows.items()]
    print_table(["metric", "accuracy", "95% interval"], lines, indent="  ")


def show_leaderboards(found: Leaderboards) -> None:
    from divshift.stats.leaderboard import FIGURES

    def gap(row: Row, name: str) -> str | None:
        behind = row[f"{name}_gap"]
        if behind is None:
            return None
        if not behind:
            return "best"
        mark = "*" if row[f"{name}_significant"] else ""
        return f"{behind:+.3f}{mark}"

    header = ["recipe", "remedy", "seeds", *(each for name in FIGURES for each in (name.replace("_", " "), "gap"))]
    for board in found.boards:
        first = board.row(0, named=True)
        sizes = f"{first['in_domain_photos']:,} in domain and {first['photos']:,} shifted"
        print(printable(f"{first['train']} to {first['test']}: {first['metric']} over {sizes}"))
        lines = (
            (
                row["recipe"],
                row["remedy"],
                row["seeds"],
                *(each for name in FIGURES for each in (row[name], gap(row, name))),
            )
            for row in board.iter_rows(named=True)
        )
        print_table(header, lines, indent="  ")
        print()
    print(fill(printable(f"{found.explanation} A * marks a gap that is beyond noise."), WIDTH))
    if found.unranked:
        print(printable(f"These are from an older DivShift. To rank them, run them again: {', '.join(found.unranked)}"))


def show_figures(file: str, figures: dict[str, float | None]) -> None:
    """Print the figures of a challenge's file."""
    if not figures:
        print(f"{file} is valid. To score it, add --truth.")
        return
    cells = {name: f"{value:.6f}" if isinstance(value, float) else value for name, value in figures.items()}
    print_table(["metric", "value"], ((name, str(cell)) for name, cell in cells.items() if cell is not None))


def _absent(row: Row) -> str:
    counts = {"unavailable": "could not be fetched", "left_out": "were twins of what it learnt from"}
    return "".join(f"; {row[key]:,} more {why}" for key, why in counts.items() if row[key])


def _interval(row: Row, figure: str, sign: str) -> str | None:
    if row[figure] is None:
        return None
    low = row[f"{figure}_low"]
    high = row[f"{figure}_high"]
    return f"{low:{sign}.3f} to {high:{sign}.3f}"

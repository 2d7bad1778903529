"""The report's leaderboard, and its plots of shifted against in-domain accuracy."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.ticker import PercentFormatter

from divshift.report.charts.figure import BLUE, GREEN, GREY, Chart, short
from divshift.report.studied import PAIR_OR_BASELINE
from divshift.report.tables import ReportTable
from divshift.stats.leaderboard import FIGURES, Leaderboards
from divshift.stats.remedies.remedy import PLAIN

MOST_PLOTS = 4
MOST_NAMED = 14
LEAST_FOR_A_LINE = 3
MODEL = pl.when(remedy=PLAIN).then("recipe").otherwise(pl.format("{} + {}", "recipe", "remedy")).alias("model")
TRAILS = pl.concat_str(
    (pl.when(f"{name}_significant").then(pl.lit(name.replace("_", " "))) for name in FIGURES),
    separator=", ",
    ignore_nulls=True,
).alias("trails_beyond_noise")


def leaderboard_table(found: Leaderboards) -> ReportTable:
    figures = (name + end for name in FIGURES for end in ("", "_gap"))
    rows = found.rows.select(PAIR_OR_BASELINE, MODEL, "metric", "seeds", *figures, TRAILS)
    return ReportTable("leaderboard", "Every model on the same photos", found.explanation, rows)


def robustness_charts(found: Leaderboards) -> Iterator[Chart]:
    """Plot the pairs that have the most recipes, and of those the ones that lose most."""
    shifts = [board for board in found.boards if board["train"][0] != board["test"][0]]
    shifts.sort(key=lambda board: (-board["recipe"].n_unique(), (board["shifted"] - board["in_domain"]).mean()))
    return map(_robustness, shifts[:MOST_PLOTS])


def _robustness(board: pl.DataFrame) -> Chart:
    plain = board.filter(remedy=PLAIN)
    if plain["in_domain"].n_unique() >= LEAST_FOR_A_LINE:
        slope, intercept = np.polyfit(plain["in_domain"], plain["shifted"], 1)
        meaning = "is fitted to the plain models"
    else:
        first = (plain if len(plain) else board).row(0, named=True)
        slope = first["shifted"] / max(first["in_domain"], 1e-9)
        intercept = 0
        meaning = "keeps the share of its accuracy that the best plain model keeps"
    caption = f"The line {meaning}. Further along it is merely better, and above it is more robust, noise aside."
    name_of_model = MODEL if board["recipe"].n_unique() > 1 else pl.col("remedy").replace(PLAIN, "plain")
    names = board.select(name_of_model).to_series()
    chart = Chart(f"{board['train'][0]} → {board['test'][0]}", caption)
    with chart.drawn(3.4) as axes:
        for number, (name, row) in enumerate(zip(names, board.iter_rows(named=True), strict=True), start=1):
            place = (row["in_domain"], row["shifted"])
            label = f"{number} {short(name, 34)}" if number <= MOST_NAMED else ""
            axes.plot(*place, "o", color=GREEN if row["remedy"] == PLAIN else BLUE, markersize=4, label=label)
            axes.annotate(str(number), place, (4, 2), textcoords="offset points", size=7)
        axes.margins(0.15)
        axes.autoscale_view()
        axes.set_autoscale_on(False)
        axes.axline((0, intercept), slope=slope, color=GREY, linewidth=0.8, zorder=0)
        axes.set(xlabel="in-domain accuracy", ylabel="shifted accuracy")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1))
        axes.locator_params(nbins=4)
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=6.5, handlelength=0.5)
    return chart

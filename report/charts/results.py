"""Figures of what the models did."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator

from divshift.report.charts.figure import BLUE, GREEN, GREY, INK, ORANGE, Chart, height_for, short
from divshift.report.studied import PAIR_NAME, SHIFTS, Studied


def result_charts(studied: Studied) -> Iterator[Chart]:
    compared = studied.compared.with_columns(PAIR_NAME)
    if len(compared):
        yield _diffs(compared, studied.accuracy)
        yield _diffs_against_jsd(compared)
    scored = studied.like_headlines(studied.plain, "paper").filter(SHIFTS, reference="same_model")
    for rows in scored.partition_by("bias", maintain_order=True):
        yield _heat_map(rows, studied.accuracy)
    for curves in studied.epochs.partition_by("chosen_by", maintain_order=True):
        yield _curves(curves)


def _colour(row: dict[str, float]) -> str:
    if not row["significant"]:
        return GREY
    return ORANGE if row["diff"] < 0 else GREEN


def _diffs(shifted: pl.DataFrame, accuracy: str) -> Chart:
    caption = (
        f"The matched change in {accuracy}. Only one that is beyond noise, given all its bias's pairs, has a colour."
    )
    chart = Chart("The change in each pair", caption)
    with chart.drawn(max(height_for(len(shifted)), 3.4)) as axes:
        for place, row in enumerate(shifted.iter_rows(named=True)):
            axes.plot([row["diff_low"], row["diff_high"]], [place, place], color=_colour(row), linewidth=2)
            axes.plot(row["diff"], place, "o", color=_colour(row))
        axes.axvline(0, color=INK, linewidth=0.6)
        axes.set_yticks(
            range(len(shifted)), [f"{short(pair)}  {n}" for n, pair in enumerate(shifted["pair"], 1)], size=8
        )
        axes.set(xlabel="diff, with 95% interval", ylim=(len(shifted) - 0.5, -0.5))
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return chart


def _diffs_against_jsd(shifted: pl.DataFrame) -> Chart:
    caption = "The same matched diffs, by their numbers. Inside the wedge, a diff is smaller than its JSD."
    chart = Chart("Accuracy against species", caption)
    with chart.drawn(3.4) as axes:
        widest = max(shifted["jsd"].to_numpy().max() * 1.15, 0.1)
        axes.fill_between([0, widest], [0, -widest], [0, widest], color=BLUE, alpha=0.08, linewidth=0)
        for number, row in enumerate(shifted.iter_rows(named=True), start=1):
            axes.plot([row["jsd"]] * 2, [row["diff_low"], row["diff_high"]], color=_colour(row))
            axes.plot(row["jsd"], row["diff"], "o", color=_colour(row))
            axes.annotate(str(number), (row["jsd"], row["diff"]), (5, 3), textcoords="offset points", size=8)
        axes.axhline(0, color=INK, linewidth=0.6)
        axes.set(xlabel="JSD of the species", ylabel="diff, with 95% interval", xlim=(0, widest))
    return chart


def _heat_map(scored: pl.DataFrame, accuracy: str) -> Chart:
    """Draw the accuracy of each pair of one bias, by its training and its test partition."""
    cells = {(train, train): value for train, value in scored.select("train", "in_domain").iter_rows()}
    cells |= {(train, test): value for train, test, value in scored.select("train", "test", "shifted").iter_rows()}
    trains = list(dict.fromkeys(scored["train"]))
    tests = list(dict.fromkeys([*(name for name in trains if (name, name) in cells), *scored["test"]]))
    grid = np.array([[cells.get((train, test), np.nan) for test in tests] for train in trains])
    chart = Chart(
        f"Train by test: {scored['bias'][0]}", f"The {accuracy} in percent, on the species that were trained on."
    )
    with chart.drawn(1.5 + 0.35 * len(trains)) as axes:
        axes.pcolormesh(grid, cmap="YlGn", vmin=0, vmax=1, edgecolor="white", linewidth=0.5)
        for (row, column), value in np.ndenumerate(grid):
            if not np.isnan(value):
                colour = "white" if value > 0.6 else INK
                axes.text(column + 0.5, row + 0.5, f"{value * 100:.0f}", ha="center", va="center", size=7, color=colour)
        axes.set_xticks(
            np.arange(len(tests)) + 0.5, [short(name, 22) for name in tests], rotation=45, ha="right", size=8
        )
        axes.set_yticks(np.arange(len(trains)) + 0.5, [short(name, 22) for name in trains], size=8)
        axes.set(xlabel="tested on", ylabel="trained on", ylim=(len(trains), 0), aspect=0.6)
    return chart


def _curves(epochs: pl.DataFrame) -> Chart:
    runs = epochs.partition_by("run", maintain_order=True)
    top = epochs["chosen_by"].str.extract(r"top(\d+)")[0]
    chart = Chart("Training curves", f"Top-{top} accuracy on validation. A dot marks the checkpoint that was kept.")
    with chart.drawn(max(height_for(len(runs)), 3.4)) as axes:
        for number, run in enumerate(runs):
            # The colour map has ten hues, each dark and then light. The dark ones are used first.
            hue = number % 10
            is_light = number // 10 % 2
            colour = colormaps["tab20"](2 * hue + is_light)
            kept = run.filter("kept")
            axes.plot(run["epoch"], run["validation_accuracy"], color=colour, label=short(run["partition"][0], 22))
            axes.plot(kept["epoch"], kept["validation_accuracy"], "o", color=colour, markersize=4)
        axes.set(xlabel="epoch", ylabel="validation accuracy")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7.5, handlelength=1)
    return chart

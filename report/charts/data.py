"""Figures of what is in a release. SQL does the counting, so their size does not grow with the dump."""

from collections.abc import Iterator

from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import NullFormatter, StrMethodFormatter

from divshift.query.database import Database
from divshift.query.sql import identifier
from divshift.report.charts.figure import GREEN, GREY, ORANGE, Chart, height_for, short
from divshift.report.studied import counted

MOST_BARS = 40


def data_charts(database: Database, with_partitions: bool) -> Iterator[Chart]:
    funnel = database.frame("SELECT reason, observations FROM funnel WHERE observations > 0 ORDER BY step")
    yield _bars(
        Chart("The funnel", "Each observation, under the first rule that it fails."), dict(funnel.rows()), "kept"
    )
    if with_partitions:
        sizes = sorted(database.manifest["partitions"].items(), key=lambda entry: -entry[1])
        which = f", in the largest {MOST_BARS}" if len(sizes) > MOST_BARS else ""
        yield _bars(Chart("Partition sizes", f"Labelled {counted(database)}{which}."), dict(sizes[:MOST_BARS]))
    yield _ranked(
        database, Chart("The long tail", "Species, from the commonest to the rarest."), "species_id", "species"
    )
    yield _ranked(database, Chart("By observer", "Named observers, from the busiest down."), "observer_id", "observers")
    yield _by_day(database)


def _bars(chart: Chart, counts: dict[str, int], stressed: str | None = None) -> Chart:
    with chart.drawn(height_for(len(counts)) - 0.4) as axes:
        colours = [GREEN if stressed in (None, name) else GREY for name in counts]
        bars = axes.barh(range(len(counts)), list(counts.values()), color=colours)
        axes.bar_label(bars, [f"{count:,}" for count in counts.values()], padding=3, size=8)
        axes.set_yticks(range(len(counts)), [short(name, 28) for name in counts], size=8.5)
        axes.set(xticks=[], xlim=(0, max(*counts.values(), 1) * 1.2), ylim=(len(counts) - 0.4, -0.6))
        axes.spines["bottom"].set_visible(False)
    return chart


def _ranked(database: Database, chart: Chart, column: str, noun: str) -> Chart:
    query = f"""
        SELECT observations, sum(count(*)) OVER (ORDER BY observations DESC)::BIGINT AS last
        FROM (SELECT count(*) AS observations FROM observations WHERE {column} IS NOT NULL GROUP BY {column})
        GROUP BY 1 ORDER BY 1 DESC
    """
    steps = database.frame(query)
    with chart.drawn(2.8) as axes:
        if len(steps):
            axes.stairs(steps["observations"], [0, *steps["last"]], baseline=0.8, fill=True, color=GREEN)
            axes.set(yscale="log", xlim=(0, steps["last"][-1]), ylim=(0.8, None))
        axes.set(xlabel=noun, ylabel="observations")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(StrMethodFormatter("{x:,.7g}"))
            axis.set_minor_formatter(NullFormatter())
    return chart


def _by_day(database: Database) -> Chart:
    events = list(database.manifest["config"]["events"])
    during = " OR ".join(f"coalesce({identifier(event)}, false)" for event in events) or "false"
    query = f"SELECT observed_on, count(*) AS n, bool_or({during}) AS event FROM observations GROUP BY 1 ORDER BY 1"
    days = database.frame(query).drop_nulls()
    orange = f" Orange days are in {' or '.join(events)}." if events else ""
    chart = Chart("By day", f"Dated observations on each day.{orange}")
    with chart.drawn(2.8) as axes:
        for colour, rows in ((GREEN, days.filter(event=False)), (ORANGE, days.filter(event=True))):
            axes.vlines(rows["observed_on"].to_numpy(), 0, rows["n"], color=colour, linewidth=0.6, rasterized=True)
        locator = AutoDateLocator(maxticks=8)
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
        axes.set(ylabel="observations", ylim=(0, None))
    return chart

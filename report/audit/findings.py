"""What an audit found, in plain sentences. Only a difference that is `significant` is ever claimed."""

from collections.abc import Iterable, Iterator
from math import ceil
from typing import Any

import polars as pl

from divshift.config import Config
from divshift.query.database import Database
from divshift.report.concentration import TITLE, concentration_of
from divshift.report.findings import Finding
from divshift.stats.audit.gaps import distance
from divshift.stats.audit.subjects import rounded
from divshift.store.audits import Audit
from divshift.udfs.sources.cleaning import heavy_filters

Row = dict[str, Any]

# For each kind: its title, what its shares are of, and how a class of it is named.
KINDS = {
    "partition": ("Place", "the area", "{value}"),
    "layer": ("Place", "the area", "{name} {value}"),
    "region": ("Region", "the area", "{value}"),
    "year": ("Year", "the days", "{value}"),
    "season": ("Season", "the days", "{value}"),
    "weekday": ("Weekday", "the days", "{value}"),
    "event": ("Event", "the days", "{value}"),
    "taxon": ("Taxon", "the species recorded", "{value}"),
}
OF_PLACES = ("partition", "layer")
MOST_OF_PLACES = 3
MOST_TERMS = 3
MOST_TOLD = 5
EXCESS = pl.col("share") - pl.col("available")


def audit_findings(database: Database, audit: Audit) -> Iterator[Finding]:
    """What was counted comes first, then the differences that are beyond noise, and then the others."""
    shares = database.frame("FROM shares WHERE region IS NULL")
    config = database.release.config([f"study.min_observers={audit.facts['min_observers']}"])
    others = _in_order(shares.filter(~pl.col("kind").is_in(OF_PLACES))).partition_by("kind", maintain_order=True)
    yield _scope(database, audit.facts)
    yield from _places(shares.filter(pl.col("kind").is_in(OF_PLACES)), config)
    yield from _effort(database.frame("FROM effort"), audit.facts["modelled_visits"])
    yield from (_difference(rows) for rows in others if rows["significant"][0])
    yield _observers(database, audit.facts["turnout"])
    yield _coverage(database)
    yield from _no_difference([rows for rows in others if not rows["significant"][0]], config.study.min_observers)


def percent(share: float) -> str:
    """Write a share as a percentage, which is 0% or 100% only if it is exactly that."""
    if 0 < share < 0.001:
        return "under 0.1%"
    if 0 < share < 0.095:
        return f"{share:.1%}"
    if 0.99 < share < 1:
        return "over 99%"
    return f"{share:.0%}"


def times(ratio: float) -> str:
    if ratio >= 10:
        return f"{ratio:,.0f}"
    if 0.8 < ratio < 1.25:
        return f"{ratio:.2f}"
    return f"{ratio:.2g}"


def _scope(database: Database, facts: dict[str, Any]) -> Finding:
    funnel = dict(database.frame("SELECT reason, observations FROM funnel WHERE observations > 0 ORDER BY step").rows())
    rows = sum(funnel.values())
    kept = funnel["kept"]
    fates = facts["records"]
    dropped = [f"{count:,} {reason}" for reason, count in funnel.items() if reason != "kept"]
    sentences = [f"The others were dropped as: {', '.join(dropped)}.", *heavy_filters(funnel)] if dropped else []
    size = f"{rounded(facts['area_km2']):,.10g} km², in cells of {distance(facts['cell_m'])}"
    if facts["bounded"]:
        sentences.append(f"The study area is {size}.")
    else:
        sentences.append(
            f"With no boundary, the study area comes from the records themselves: {size}. "
            "It may take in water, and it misses any ground beyond them."
        )
    if coarse := fates["coarse"]:
        sentences.append(
            f"The maps leave out {coarse:,} that {'is' if coarse == 1 else 'are'} obscured or placed no better than "
            f"{distance(facts['grain_m'])}. Those count for time, observers, taxa and any layer that is coarse enough."
        )
    if fates["strays"]:
        sentences.append(f"The area leaves out {fates['strays']:,} with no place, or far from the others.")
    if facts["no_accuracy"]:
        sentences.append(f"No accuracy is stated for {facts['no_accuracy']:,}, and such places are taken as they are.")
    for why in dict.fromkeys(facts["left_out"].values()):
        names = ", ".join(name for name, its in facts["left_out"].items() if its == why)
        sentences.append(f"It could not use {names} ({why}).")
    claim = f"All {rows:,} rows count." if kept == rows else f"{kept:,} of {rows:,} rows count."
    return claim, " ".join(sentences)


def telling(shares: pl.DataFrame, config: Config) -> tuple[list[pl.DataFrame], list[pl.DataFrame]]:
    """Give the rows of the most telling column of each config entry, best first, and then those of the others."""
    firsts: dict[str, pl.DataFrame] = {}
    lesser: list[pl.DataFrame] = []
    for rows in _in_order(shares).partition_by("kind", "name", maintain_order=True):
        entry = config.layer_entry(rows["name"][0]) if rows["kind"][0] == "layer" else "partitions"
        if entry in firsts:
            lesser.append(rows)
        else:
            firsts[entry] = rows
    return sorted(firsts.values(), key=lambda rows: rows["kind"][0] == "layer"), lesser


def _in_order(shares: pl.DataFrame) -> pl.DataFrame:
    return shares.sort(~pl.col("significant"), -EXCESS, maintain_order=True)


def _places(shares: pl.DataFrame, config: Config) -> Iterator[Finding]:
    firsts, lesser = telling(shares, config)
    told = [rows for rows in firsts if rows["significant"][0]][:MOST_OF_PLACES]
    rest = [rows for rows in (*firsts, *lesser) if not any(rows is each for each in told)]
    yield from map(_difference, told)
    if clear := [rows["name"][0] for rows in rest if rows["significant"][0]]:
        yield "Place: there is more.", f"Records also differ from the area, beyond noise, by {_listed(clear, 'and')}."
    yield from _no_difference([rows for rows in rest if not rows["significant"][0]], config.study.min_observers)


def _listed(names: Iterable[str], last: str) -> str:
    shown = list(names)
    if len(shown) > MOST_TOLD + 1:
        shown[MOST_TOLD:] = [f"{len(shown) - MOST_TOLD} more"]
    *others, final = shown
    return f"{', '.join(others)} {last} {final}" if others else final


def _difference(rows: pl.DataFrame) -> Finding:
    """`rows` are of one kind or subject. The first has the largest excess of those that are beyond noise."""
    clear = rows.filter("significant")
    first = clear.row(0, named=True)
    last = clear.row(-1, named=True)
    sentences = [f"Allowing for chance, its share is {_interval(first)}."]
    if first["share"] > first["available"] and last["share"] < last["available"]:
        sentences.append(f"At the other end, {_shares_of(last)}.")
    return f"{KINDS[first['kind']][0]}: {_shares_of(first)}.", " ".join(sentences)


def _no_difference(subjects: list[pl.DataFrame], least_observers: int) -> Iterator[Finding]:
    """The shares are still true of these records, so each subject's largest excess is told."""
    firsts = [rows.row(0, named=True) for rows in subjects]
    for is_few in (False, True):
        rows = [row for row in firsts if (row["effective_observers"] < least_observers) == is_few]
        if rows:
            by = _listed((row["name"] if row["kind"] in OF_PLACES else row["kind"] for row in rows), "or")
            seen = "; ".join(_shares_of(row) for row in rows[:MOST_TOLD])
            if is_few:
                observers = round(max(row["effective_observers"] for row in rows))
                few = "one observer" if observers == 1 else f"at most {observers} observers"
                why = f"They are in effect the work of {few}, who cannot speak for others."
                yield f"Bias by {by} cannot be judged.", f"In these records, {seen}. {why}"
            else:
                why = "Records come in clusters, so chance alone could give that."
                yield f"No bias by {by} is beyond noise.", f"In these records, {seen}. {why}"


def _shares_of(row: Row) -> str:
    _, there, name = KINDS[row["kind"]]
    return (
        f"{name.format_map(row)} has {percent(row['share'])} of the records and {percent(row['available'])} of {there}"
    )


def _interval(row: Row) -> str:
    return f"from {percent(row['low'])} to {percent(row['high'])}"


def _effort(terms: pl.DataFrame, visits: int) -> Iterator[Finding]:
    if terms.is_empty():
        return
    is_joint = terms["layer"].n_unique() > 1
    how = "between neighbouring places" + (", and with the other layers held fixed" if is_joint else "")
    # By the size that the interval vouches for.
    clear = terms.filter("significant").sort(pl.max_horizontal(pl.col("low"), 1 / pl.col("high")), descending=True)
    strongest = clear.unique("layer", keep="first", maintain_order=True)
    if strongest.is_empty():
        hidden = " Layers that go together can hide each other." if is_joint else ""
        yield (
            "Effort cannot be put down to any one layer.",
            f"{how.capitalize()}, none is beyond noise in {visits:,} visits.{hidden}",
        )
        return
    sentences = []
    for row in strongest.head(MOST_TERMS).iter_rows(named=True):
        sentences.append(
            f"Visits are {times(row['ratio'])} times as dense where {row['layer']} is {row['value']} as where it is "
            f"{row['reference']} ({times(row['low'])} to {times(row['high'])})."
        )
        if row["stands_for"]:
            sentences.append(f"That also stands for {_listed(row['stands_for'].split(', '), 'and')}.")
    yield f"Effort follows {_listed(strongest['layer'], 'and')}.", f"{' '.join(sentences)} That is {how}."


def _observers(database: Database, turnout: dict[str, Any]) -> Finding:
    figures = concentration_of(database, "observer_id")
    if turnout["observers"] > 1:
        figures += f" {turnout['once']:,} came once, and the keenest made {turnout['most_visits']:,} visits."
    claim = "Observers: some go out more often than others." if turnout["significant"] else TITLE
    return claim, f"{figures} {concentration_of(database, 'species_id')}"


def _coverage(database: Database) -> Finding:
    """Tell how much of the area has records. These are plain counts, which say nothing of cause."""
    cells = database.frame("SELECT visits, completeness FROM cells")
    visits = cells["visits"].sort(descending=True).to_numpy()
    known = cells["completeness"].drop_nulls().to_numpy()
    busiest = visits[: ceil(len(visits) / 10)]
    empty = (visits == 0).sum()
    lists = f"The busiest {len(busiest):,} had {percent(busiest.sum() / max(visits.sum(), 1))} of the visits. "
    if len(known):
        lists += (
            f"In the {len(known):,} with enough visits to tell, the species lists are on average an estimated "
            f"{percent(known.mean())} complete."
        )
    else:
        lists += "None has had enough to say how complete its species list is."
    climates = database.frame("FROM climates")
    climate = ""
    if len(climates):
        lacking = climates.filter(records=0)["available"]
        climate = (
            f" {len(lacking):,} of the area's {len(climates):,} climates have no records, and they cover "
            f"{percent(lacking.to_numpy().sum())} of it."
        )
    claim = (
        f"{empty:,} of the {len(cells):,} cells have no records."
        if empty
        else f"All {len(cells):,} cells have records."
    )
    return claim, lists + climate

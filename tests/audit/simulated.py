"""An audit of a synthetic square, through the product's own statistics but with no Spark."""

from datetime import date, timedelta
from functools import cache

import numpy as np
import polars as pl

from divshift.config import LayerConfig
from divshift.stats.audit import observers, shares, subjects
from divshift.stats.audit.conclusions import conclude
from divshift.stats.audit.effort import fit_effort
from divshift.stats.audit.records import PARTY, VISIT

WIDTH, FIRST_DAY, DAYS, SPECIES = 20, date(2020, 1, 1), 1096, 60
ROADS = np.array([0.04, 0.13, 0.31, 0.38, 0.55, 0.72, 0.81, 0.97])
VARIABLES = [
    subjects.Variable(name, name, LayerConfig(path=""), of_classes, 1000)
    for name, of_classes in (("road", False), ("warmth", False), ("cover", True))
]


def places(x, y):
    return pl.DataFrame(
        {
            "cell": (y * WIDTH).astype(int) * WIDTH + (x * WIDTH).astype(int),
            "region": np.where(x + y < 0.6, "A", np.where(x < 0.7, "B", "C")),
            "road": np.abs(x[:, None] - ROADS).min(axis=1) * 10_000,
            "warmth": 20 * y + 3 * np.sin(5 * x),
            "cover": np.digitize(np.sin(9 * x) * np.cos(11 * y), [-0.5, 0, 0.9]),
        }
    )


@cache
def ground():
    # Turned a little, since the roads run due north.
    x, y = (np.indices((100, 100)).reshape(2, -1) + 0.5) / 100
    background = places(x + (y - 0.5) / 100, y)
    species = pl.DataFrame({"species_id": range(SPECIES), "family": [f"F{int(n**0.5)}" for n in range(SPECIES)]})
    days = subjects.of_time(FIRST_DAY, FIRST_DAY + timedelta(DAYS - 1), {"blitz": pl.col("observed_on").dt.day() == 1})
    layers = (subjects.of_layer(background, each) for each in VARIABLES)
    return background, [*days, subjects.of_taxa(species), subjects.of_regions(background, 5000), *layers]


def records(random, people=60, keen=0.0, roam=None, towns=None, pull_m=None):
    """Each visit is to one spot on one day, and has a long-tailed number of records.

    `keen` spreads the observers' numbers of visits, and `roam` keeps each near a home, which `towns` gathers.
    With `pull_m`, visits fall by a factor of e in that distance from a road.
    """
    observer = np.repeat(np.arange(people), random.poisson(4 * random.lognormal(0, keen, people)))
    homes = random.random((towns, 2))[random.zipf(1.5, people) % towns] if towns else random.random((people, 2))
    x, y = ((homes[observer] + random.normal(0, roam or 9, (len(observer), 2))) % 1).T
    kept = random.random(len(x)) < np.exp(-places(x, y)["road"].to_numpy() / (pull_m or np.inf))
    day = np.datetime64(FIRST_DAY) + random.integers(DAYS, size=len(x))
    visits = (
        places(x, y).with_columns(observer_id=observer, observed_on=day, outing=pl.int_range(pl.len())).filter(kept)
    )
    rows = visits[np.repeat(np.arange(len(visits)), np.ceil(random.lognormal(0.5, 1.3, len(visits))).astype(int))]
    return rows.with_columns(species_id=random.integers(SPECIES, size=len(rows)), positional_accuracy=10.0)


def audited(rows):
    background, compared = ground()
    codes, visits = shares.coded(rows, compared), rows.with_columns(_party=PARTY, _visit=VISIT).unique("_visit")
    effort = fit_effort(background, visits, VARIABLES, WIDTH)
    return conclude(compared, shares.tally(codes, compared), observers.tally_turnout(codes), effort, 5)

import shutil

import numpy as np
import polars as pl
import pytest
import rasterio

from divshift import commands
from tests.inputs import says


def blank_accuracies(rows):
    return rows.with_columns(pl.when(pl.col("n") % 9 == 0).then("positional_accuracy"))


@pytest.mark.slow
def test_a_collapsed_month_is_held_until_it_is_promoted_and_a_rollback_holds(operator):
    operator.new_dump(20261127, observations=blank_accuracies)
    for _ in ("tonight", "tomorrow"):
        said = operator.refresh(code=2).err
        assert "kept species fell from" in said
        assert "no_accuracy took" in said
        assert "filters.keep_blank_accuracy" in said
    held = operator.newest()
    assert operator.current() == operator.first != held
    assert (operator.states(code=2)["refresh"], operator.states(code=2)[f"release {held}"]) == ("held", "held")
    assert "no release that was current before" in operator.run("rollback", code=2).err

    operator.run("promote", held)
    assert "no dump is newer" in operator.refresh().out
    assert (operator.current(), operator.states(code=0)["photos"]) == (held, "done")

    operator.run("rollback")
    assert "was rolled back" in operator.refresh().out
    assert operator.states(code=0)[f"release {held}"] == "rolled back"
    assert "has the same tables, was rolled back" in operator.refresh("--set=photos.connections=7", code=2).err
    assert operator.current() == operator.first

    operator.new_dump(20261227)
    operator.refresh()
    assert operator.current() == operator.newest()
    assert operator.first in operator.run("diff").out
    operator.run("prune", "--keep=2")
    assert sorted(path.name for path in operator.store.glob("releases/*")) == [operator.first, operator.current()]
    assert operator.rows("SELECT command, outcome FROM jobs ORDER BY started_at")[:6] == [
        *(("refresh", outcome) for outcome in ("done", "held", "held")),
        ("rollback", "failed"),
        ("promote", "done"),
        ("refresh", "done"),
    ]


@pytest.mark.slow
def test_a_layer_that_has_lost_its_values_is_held(operator, world, tmp_path):
    broken = shutil.copy(world.parent / "layers/footprint.tif", tmp_path)
    with rasterio.open(broken, "r+") as raster:
        values = raster.read(1)
        raster.write(np.where(np.indices(values.shape)[1] % 2, raster.nodata, values).astype(values.dtype), 1)
    said = operator.refresh(f"--set=layers.hfi.path={broken}", code=2).err
    assert "the layer hfi has no value at" in said
    assert "partitions fell: wilderness from" in said


def shuffled(*columns):
    return lambda rows: rows.with_columns(pl.col(columns).shuffle(seed=0))


def names_shifted(taxa):
    name = pl.col("name")
    return taxa.with_columns(name.shift(1, fill_value=name.last()).over("rank"))


@pytest.mark.slow
def test_a_scrambled_month_is_held_and_its_columns_are_named(operator, world, tmp_path):
    """One dump has all the faults, since each column is judged on its own."""
    operator.new_dump(
        20261127,
        observations=lambda rows: shuffled("taxon_id")(shuffled("latitude", "longitude")(rows)),
        taxa=names_shifted,
        photos=lambda rows: rows.with_columns(license=None),
    )
    said = operator.refresh(f"--set=layers.'bio_*'.path={swapped_layers(world, tmp_path)}", code=2).err
    assert operator.current() == operator.first
    held = {line.split()[0]: line.split()[3] for line in said.splitlines() if " changed in " in line}
    assert {"observations.species_id", "species.species", "photos.license", "observations.latitude"} < held.keys()
    assert "observations.observed_on" not in held
    shown = [line.split() for line in operator.run("diff", operator.first, operator.newest()).out.splitlines()]
    assert held.items() <= {(words[0], words[2]) for words in shown if len(words) == 4}


def swapped_layers(world, folder):
    for ours, theirs in ("12", "21"):
        shutil.copy(world.parent / f"layers/bio_{theirs}.tif", folder / f"bio_{ours}.tif")
    return folder / "bio_*.tif"


def split_of_the_commonest(observations):
    """Its records go to two new species by latitude, and a tenth of them to the genus."""
    is_split = pl.col("taxon_id") == "1000004"
    is_northern = pl.col("latitude").cast(pl.Float64) > 38
    goal = pl.when(pl.col("n") % 10 == 0).then(1000002).when(is_northern).then(7000001).otherwise(7000002)
    return observations.with_columns(taxon_id=pl.when(is_split).then(goal.cast(pl.String)).otherwise("taxon_id"))


def with_two_new_species(taxa):
    old = taxa.filter(taxon_id="1000004")
    return pl.concat([taxa, *(old.with_columns(taxon_id=pl.lit(f"700000{n}"), name=pl.lit(f"Nova {n}")) for n in "12")])


MONTHS = {
    "observations.species_id": {"observations": shuffled("taxon_id")},
    "species.species": {"taxa": names_shifted},
    "photos.license": {"photos": lambda rows: rows.with_columns(license=None)},
    "observations.latitude": {"observations": shuffled("latitude", "longitude")},
}


@pytest.mark.slow
@pytest.mark.parametrize("column", MONTHS)
def test_each_scrambled_month_is_held_on_its_own(column, operator):
    operator.new_dump(20261127, **MONTHS[column])
    assert f"{column} changed in" in operator.refresh(code=2).err


@pytest.mark.slow
def test_a_layer_swapped_for_another_is_held(operator, world, tmp_path):
    said = operator.refresh(f"--set=layers.'bio_*'.path={swapped_layers(world, tmp_path)}", code=2).err
    assert [line.split()[0] for line in said.splitlines() if " changed in " in line] == [
        "observations.bio_1",
        "observations.bio_2",
    ]


@pytest.mark.slow
def test_a_split_of_a_common_species_and_new_dates_of_an_event_pass(operator):
    operator.new_dump(20261127, observations=split_of_the_commonest, taxa=with_two_new_species)
    operator.refresh(
        "--set=events.city_nature_challenge=[[2020-04-24, 2020-04-27]]",
        "--set=partitions.city_nature=false",
        "--set=partitions.not_city_nature=false",
    )
    shares = {each.name: each.share for each in commands.diff(operator.store).columns}
    assert shares["observations.species_id"] > 0.13, "more than a column may change, even by chance"
    assert shares["observations.city_nature_challenge"] > 0.5


@pytest.mark.slow
def test_losses_add_up_from_month_to_month(operator):
    def month(number):
        kept = 1000 * 981**number // 1000**number
        operator.new_dump(20261127 + number, observations=lambda rows: rows.head(kept))

    for number in (1, 2):
        month(number)
        operator.refresh()
        operator.run("prune", "--keep=1")
    month(3)
    assert says(operator.refresh(code=2).err, "observations fell month after month, from 1,000 to 944")


@pytest.mark.slow
def test_twelve_ordinary_months_pass(operator):
    """Each month 3% are new, and 1% each are deleted, relabelled, regraded and relicensed."""
    number = pl.col("n").hash(0) % 100

    def so_far(month, first, column, value):
        return (
            pl.when(number.is_between(first, first + month, "left")).then(pl.lit(value)).otherwise(column).alias(column)
        )

    for month in range(1, 13):

        def observations(rows, month=month):
            edits = so_far(month, 20, "taxon_id", "1000008"), so_far(month, 40, "quality_grade", "research")
            return rows.head(1000 + 40 * month).filter(number >= month).with_columns(edits)

        def photos(rows, month=month):
            return rows.with_columns(so_far(month, 0, "license", "CC0"))

        operator.new_dump(20270027 + 100 * month, observations=observations, photos=photos)
        operator.refresh()
        assert operator.current() == operator.newest()

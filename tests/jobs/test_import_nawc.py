"""The published table cannot be had, so this one is generated in its layout."""

import numpy as np
import polars as pl
import pytest

import divshift
from divshift.synthetic.photos import draw_flower
from tests.inputs import NO_REMEDIES, SMALL_RECIPE, uuid_of


@pytest.fixture
def table(tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(600):
        species, state = number // 2 % 3, "california" if number < 400 else "british_columbia"
        split = random.choice(["train", "test"], p=[0.7, 0.3])
        rows.append(
            {"photo_id": 833_000.0 + number, "observation_uuid": uuid_of(number // 2), "observer_id": number // 20}
            | {
                "state_name": state,
                "latitude": 36 + number // 2 / 1000,
                "longitude": -121.5,
                "taxon_id": 10.0 + species,
            }
            | {"name": f"Quercus {'abc'[species]}", "quality_grade": "research", "observed_on": "2020-06-01"}
            | {"supervised": str(number >= 10), "human_footprint": 5.0, "l2_ecoregion": "11.1", "land_use": 3.0}
            | {"license": "CC-BY", "random_split": split}
            | {
                f"{name}_socioeco": split if name == state else "not_eligible"
                for name in ("california", "british_columbia")
            }
        )
        image = tmp_path / state / "833" / f"{833_000 + number}.png"
        image.parent.mkdir(parents=True, exist_ok=True)
        image.write_bytes(draw_flower(species, 0, 40, random))
    pl.DataFrame(rows).write_csv(tmp_path / "divshift_nawc.csv")
    return pl.DataFrame(rows)


@pytest.mark.slow
def test_keeps_the_splits_counts_their_leaks_and_can_be_studied(table, cli, spark, tmp_path):
    store = ["--store", tmp_path / "store"]
    assert "in both train and test" in cli("import-nawc", tmp_path / "divshift_nawc.csv", *store).out
    benchmark, supervised = divshift.open(tmp_path / "store"), table.filter(supervised="True")
    ours = benchmark.frame("SELECT photo_id, split FROM partitions WHERE name = 'random' ORDER BY 1")
    assert ours.rows() == supervised.select("photo_id", "random_split").rows()
    both = supervised.group_by("observation_uuid").agg(pl.col("random_split").n_unique() == 2)["random_split"].sum()
    assert benchmark.manifest["observations_in_train_and_test"]["random"] == both > 50

    assert "an imported release has its values, but not its files" in " ".join(cli("audit", *store).out.split())
    cli("photos", *store)
    study = cli("study", "sociopolitical", "--frozen", NO_REMEDIES, *store, *(f"--set={each}" for each in SMALL_RECIPE))
    assert "sociopolitical bias" in study.out
    assert (
        "were twins of what it learnt from" in cli("train", "random", "--frozen", *store, "--set", SMALL_RECIPE[0]).out
    )


def test_a_missing_column_is_named(table, cli, tmp_path):
    table.drop("supervised").write_csv(tmp_path / "divshift_nawc.csv")
    assert (
        "no column supervised"
        in cli("import-nawc", tmp_path / "divshift_nawc.csv", "--store", tmp_path / "store", code=2).err
    )

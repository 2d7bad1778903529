import shutil

import polars as pl
import pytest

import divshift

FIGURES = "test, metric, comparison, in_domain, shifted, diff_low, diff_high, jsd, verdict"


@pytest.fixture
def studied(store, cli, tmp_path):
    """A store, and the predictions of the model that trained on `modified`."""
    cli("study", "spatial", "--frozen", "--store", store)
    copy = shutil.copytree(store, tmp_path / "store", ignore=shutil.ignore_patterns("cache"))
    query = """
        FROM predictions SEMI JOIN (
            FROM results WHERE train = 'modified' AND remedy = 'none' AND recipe LIKE '%px frozen ____'
        ) USING (run)
    """
    return copy, divshift.open(copy).frame(query)


def results(store, recipe):
    query = f"""
        SELECT {FIGURES} FROM results
        WHERE recipe LIKE ? AND remedy = 'none' AND bias = 'spatial' AND train = 'modified' ORDER BY ALL
    """
    return divshift.open(store).frame(query, [recipe])


def test_a_file_gives_the_results_of_the_study(studied, cli, tmp_path):
    store, predictions = studied
    names = dict(divshift.open(store).frame("SELECT species_id, species FROM species").iter_rows())
    predictions.write_parquet(tmp_path / "lists.parquet")
    long = predictions.select("photo_id", prediction="classes", score="scores").explode("prediction", "score")
    long = long.with_columns(pl.col("prediction").replace_strict(names)).sample(fraction=1, shuffle=True, seed=0)
    long.write_csv(tmp_path / "names.csv", separator=";")
    for name in ("lists.parquet", "names.csv"):
        cli("score", tmp_path / name, "--train", "modified", "--store", store)
        assert len(results(store, name)) == 48
        assert results(store, name).equals(results(store, "%px frozen ____"))


def test_missing_and_unknown_ids_are_counted_and_named(studied, cli, tmp_path):
    store, predictions = studied
    tested = divshift.open(store).frame("SELECT photo_id FROM partitions WHERE name = 'modified' AND split = 'test'")
    lost = tested["photo_id"][0]
    perfect = predictions.select(pl.col("photo_id").replace(lost, 987_654_321), prediction="species_id")
    perfect.write_csv(tmp_path / "mine.csv")
    printed = cli("score", tmp_path / "mine.csv", "--train", "modified", "--store", store).out
    assert f"1 test photos have no prediction, and count as wrong: {lost}" in printed
    assert "1 photo ids are not in this release, and were ignored: 987654321" in printed
    row = results(store, "mine.csv").filter(metric="top1_obs", comparison="paper")
    assert row["in_domain"].item() == pytest.approx(1 - 1 / len(tested))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("photo_id,prediction\n1,5\n1,6\n", "have several rows"),
        ("photo_id,guess\n1,5\n", "no column holds the predictions"),
        ("photo_id,prediction\none,5\n", "line 2: photo_id is not a whole number"),
    ],
)
def test_a_bad_file_is_explained(text, message, store, cli, tmp_path):
    (tmp_path / "mine.csv").write_text(text)
    assert message in cli("score", tmp_path / "mine.csv", "--train", "modified", "--store", store, code=2).err

import shutil

import polars as pl
import pytest

import divshift
from tests.inputs import says

FIGURES = "test, metric, comparison, in_domain, shifted, diff_low, diff_high, jsd, verdict"


@pytest.fixture
def predicted(studied, tmp_path):
    """A store, and the predictions of the model that trained on `modified`."""
    copy = shutil.copytree(studied, tmp_path / "store", ignore=shutil.ignore_patterns("cache"))
    query = """
        FROM predictions SEMI JOIN (
            FROM results WHERE train = 'modified' AND remedy = 'none' AND recipe LIKE '%px frozen ______'
        ) USING (run)
    """
    return copy, divshift.open(copy).frame(query)


def results(store, recipe):
    query = f"""
        SELECT {FIGURES} FROM results
        WHERE recipe LIKE ? AND remedy = 'none' AND bias = 'spatial' AND train = 'modified' ORDER BY ALL
    """
    return divshift.open(store).frame(query, [recipe])


def test_a_file_gives_the_results_of_the_study(predicted, cli, tmp_path):
    store, predictions = predicted
    names = dict(divshift.open(store).frame("SELECT species_id, species FROM species").iter_rows())
    predictions.write_parquet(tmp_path / "lists.parquet")
    long = predictions.select("photo_id", prediction="classes", score="scores").explode("prediction", "score")
    long = long.with_columns(pl.col("prediction").replace_strict(names)).sample(fraction=1, shuffle=True, seed=0)
    long.write_csv(tmp_path / "names.csv", separator=";")
    for name in ("lists.parquet", "names.csv"):
        cli("score", tmp_path / name, "--train", "modified", "--store", store)
        assert len(results(store, name)) == 48
        assert results(store, name).equals(results(store, "%px frozen ______"))


def test_missing_and_unknown_ids_are_counted_and_named(predicted, cli, tmp_path):
    store, predictions = predicted
    tested = divshift.open(store).frame("SELECT photo_id FROM partitions WHERE name = 'modified' AND split = 'test'")
    lost = tested["photo_id"][0]
    perfect = predictions.select(pl.col("photo_id").replace(lost, 987_654_321), prediction="species_id")
    perfect.write_csv(tmp_path / "mine.csv")
    printed = cli("score", tmp_path / "mine.csv", "--train", "modified", "--store", store).out
    assert says(printed, f"1 test photos have no prediction, and count as wrong: {lost}")
    assert says(printed, "1 photo ids are not in this release, and were ignored: 987654321")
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
def test_a_bad_file_is_explained(text, message, fresh, cli, tmp_path):
    (tmp_path / "mine.csv").write_text(text)
    assert message in cli("score", tmp_path / "mine.csv", "--train", "modified", "--store", fresh, code=2).err


def perfect_file(store, path, change=lambda rows: rows):
    rows = divshift.open(store).frame("SELECT photo_id, species_id AS prediction FROM photos ORDER BY 1").drop_nulls()
    path.parent.mkdir(exist_ok=True)
    getattr(change(rows), f"write_{path.suffix[1:]}")(path)
    return path


def all_wrong(rows):
    return rows.with_columns(prediction=0)


def accuracies(store):
    query = "SELECT recipe, test, all_photos FROM results WHERE headline ORDER BY ALL"
    return {(recipe, test): value for recipe, test, value in divshift.open(store).frame(query).rows()}


def test_a_perfect_file_is_perfect_beyond_the_training_species_and_at_top_1_only(pacific, cli, tmp_path):
    store = shutil.copytree(pacific, tmp_path / "store")
    cli("score", perfect_file(store, tmp_path / "perfect.csv"), "--train=US-CA", "--store", store)
    rows = divshift.open(store).frame("FROM results WHERE recipe = 'perfect.csv' AND test = 'CA-BC'")
    assert rows["coverage"].max() < 0.5
    assert set(rows["all_photos"]) == {1}
    assert all(metric.startswith("top1_") for metric in rows["metric"])


def test_files_of_one_name_do_not_replace_each_other(fresh, cli, tmp_path):
    first, second = tmp_path / "modelA/predictions.csv", tmp_path / "modelB/predictions.csv"
    for path in (perfect_file(fresh, first), perfect_file(fresh, second, all_wrong), first, second):
        cli("score", path, "--train=random", "--store", fresh)
    assert accuracies(fresh) == {("predictions.csv", "random"): 1, ("modelB/predictions.csv", "random"): 0}


def test_a_chosen_name_is_replaced_only_when_asked_and_then_whole(fresh, cli, tmp_path):
    own = divshift.open(fresh).frame("SELECT photo_id FROM partitions WHERE name = 'modified'")
    fewer = perfect_file(fresh, tmp_path / "b.csv", lambda rows: all_wrong(rows).join(own, on="photo_id"))
    options = ["--train=modified", "--name=mine", "--store", fresh]
    cli("score", perfect_file(fresh, tmp_path / "a.csv"), *options)
    assert "add --replace" in cli("score", fewer, *options, code=2).err
    assert accuracies(fresh) == {("mine", "modified"): 1, ("mine", "wilderness"): 1}
    cli("score", fewer, *options, "--replace")
    assert accuracies(fresh) == {("mine", "modified"): 0}


def test_a_file_that_is_cut_off_gives_no_finding(fresh, cli, tmp_path):
    lost = divshift.open(fresh).frame("SELECT photo_id FROM partitions WHERE name = 'wilderness' AND split = 'test'")[
        5:
    ]
    path = perfect_file(fresh, tmp_path / "cut.csv", lambda rows: rows.join(lost, on="photo_id", how="anti"))
    cli("score", path, "--train=modified", "--store", fresh)
    row = divshift.open(fresh).frame("FROM results WHERE headline AND test = 'wilderness'").row(0, named=True)
    assert (row["diff"] < -0.8, row["inconclusive"], row["significant"]) == (True, True, False)
    cli("report", "--store", fresh)
    page = next(fresh.glob("reports/*/report.html")).read_text()
    assert f"They number {row['unanswered']} in wilderness" in page
    assert "bias costs" not in page


@pytest.mark.parametrize("score", [float("nan"), None])
def test_a_score_that_is_no_number_is_refused(score, fresh, cli, tmp_path):
    pl.DataFrame({"photo_id": 1, "prediction": [5, 6], "score": [0.5, score]}).write_parquet(tmp_path / "mine.parquet")
    assert (
        "score is blank or no number"
        in cli("score", tmp_path / "mine.parquet", "--train=random", "--store", fresh, code=2).err
    )

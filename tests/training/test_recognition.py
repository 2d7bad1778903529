import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from PIL import ExifTags, Image
from upath import UPath

import divshift
from divshift.cli.main import main
from divshift.photos.folder import PhotoFolder
from divshift.stats.calibration import matrix
from divshift.store import Store
from divshift.synthetic.photos import draw_flower
from divshift.training.open_set.naming import predict_folder
from divshift.training.open_set.recogniser import Recogniser
from divshift.training.run import find_run
from divshift.training.trainer import Trainer

XML = """<?xml version="1.0" encoding="UTF-8"?>
<Image><ObservationId>{}</ObservationId><MediaId>{}</MediaId><Vote>4</Vote><Content>Flower</Content>{}
<Author>Synthetic &amp; Co</Author><Date>2013-7-4</Date><Location/><Latitude/><Longitude/></Image>"""
SIZE = "--set=training.image_size=64"


def write_plantclef(folder, species, labelled):
    """Synthetic, in the challenge's layout, with two images an observation."""
    folder.mkdir()
    random = np.random.default_rng(len(species))
    for number, kind in enumerate(species):
        label = f"<ClassId>{30 + kind}</ClassId><Genus>Flos</Genus><Species>Flos {'abcdefgh'[kind]} L.</Species>"
        (folder / f"{number}.xml").write_text(XML.format(number // 2, number, label * labelled))
        (folder / f"{number}.jpg").write_bytes(draw_flower(kind, 0, 72, random))
    return folder


@pytest.fixture(scope="module")
def plantclef(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plantclef")
    train = write_plantclef(folder / "train", np.arange(700) // 2 % 4, labelled=True)
    (train / "broken.xml").write_text("<Image>")
    for command in (["import-plantclef", str(train)], ["photos"], ["train", "random", "--frozen", SIZE]):
        with pytest.raises(SystemExit, match="0"):
            main([*command, f"--store={folder}/store"])
    return folder / "store"


def test_the_folder_is_split_by_observation_and_broken_files_are_listed(plantclef, cli):
    benchmark = divshift.open(plantclef)
    assert benchmark.manifest["observations_in_train_and_test"] == {"random": 0}
    assert benchmark.frame("SELECT species_id, observations FROM species ORDER BY 1").rows() == [
        (30, 88),
        (31, 88),
        (32, 87),
        (33, 87),
    ]
    assert benchmark.frame("SELECT DISTINCT observed_on::VARCHAR FROM observations").item() == "2013-07-04"
    assert benchmark.frame("SELECT file FROM malformed").item().endswith("broken.xml")
    assert "The report is" in cli("report", "--store", plantclef).out


def test_predict_names_rejects_and_flags(plantclef, cli, tmp_path):
    folder = write_plantclef(tmp_path / "test", np.arange(40) // 2 % 4, labelled=False)
    Image.effect_noise((72, 54), 90).convert("RGB").save(folder / "=noise.png")
    (folder / "torn.jpg").write_bytes(b"not a photo")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(folder / "0.jpg").rotate(90, expand=True).save(folder / "sideways.png", exif=exif)
    (tmp_path / "invasive.txt").write_text("flos  B l.\nTriffidus celestus\n")
    options = [
        "--run=random",
        "--store",
        plantclef,
        "--invasive",
        tmp_path / "invasive.txt",
        "--output",
        tmp_path / "names.csv",
    ]

    assert "not known here: Triffidus celestus" in cli("predict", folder, *options).err
    rows = {row["file"]: row for row in pl.read_csv(tmp_path / "names.csv").to_dicts()}
    assert (rows["'=noise.png"]["species"], rows["torn.jpg"]["species"]) == ("unknown", "unreadable")
    assert rows["sideways.png"]["known"] == pytest.approx(rows["0.jpg"]["known"], abs=0.02)
    assert sum(rows[f"{n}.jpg"]["species"] == f"Flos {'abcd'[n // 2 % 4]} L." for n in range(40)) >= 34
    assert all(row["invasive"] == (row["species"] == "Flos b L.") for row in rows.values() if row["closest"])

    cli("predict", folder, *options, "--pool", "--run-file", tmp_path / "run.txt")
    lines = pl.read_csv(tmp_path / "run.txt", separator=";", has_header=False, infer_schema=False)
    first, second = (lines.filter(pl.first() == name).drop(lines.columns[0]) for name in ("2", "3"))
    assert len(first) == 4
    assert len(lines) == 4 * 42  # The rejected have theirs too.
    assert first.equals(second)


@pytest.mark.parametrize("pool", [False, True])
def test_a_probability_does_not_depend_on_how_many_classes_are_listed(plantclef, tmp_path, pool):
    folder = PhotoFolder.at(UPath(write_plantclef(tmp_path / "test", np.arange(8) % 4, labelled=False)))
    release, config, task = find_run(Store(plantclef), "random", of_places=False)
    recogniser = Recogniser(Trainer(release, config), task)
    # Weak weights leave much of the probability outside a short list. With no slopes, every photo is as well known.
    recogniser.rejection = replace(recogniser.rejection, weights=np.array([0.1, 0]), slopes=np.zeros(2), intercept=0)
    whole = matrix(predict_folder(recogniser, folder, lambda points: points, pool)["scores"])
    recogniser.run.listed = 2
    cut = matrix(predict_folder(recogniser, folder, lambda points: points, pool)["scores"])
    assert whole.sum(axis=1) == pytest.approx(0.5)
    assert whole[:, 2:].sum() > 0.1 * whole.sum()
    assert cut == pytest.approx(whole[:, :2], rel=1e-4)


def test_a_run_file_scores_as_the_open_set_study_says(plantclef, cli, tmp_path):
    (tmp_path / "held.csv").write_text("Species;note\nFlos d L.;x\n")
    (tmp_path / "invasive.txt").write_text("31\n")
    invasive, run = ["--invasive", tmp_path / "invasive.txt"], tmp_path / "run.txt"
    copy = shutil.copytree(plantclef, tmp_path / "store")
    cli(
        "open-set",
        "random",
        "--frozen",
        SIZE,
        "--hold-out",
        tmp_path / "held.csv",
        *invasive,
        "--run-file",
        run,
        "--store",
        copy,
    )
    stored = divshift.open(copy).frame("SELECT remedy || ' ' || metric, shifted FROM results WHERE bias = 'open_set'")
    figures = dict(stored.rows())
    printed = cli("score", run, "--task=plantclef", "--truth", f"{run}.truth.csv", *invasive).out
    for metric, value in (line.split() for line in printed.splitlines()[1:]):
        assert float(value) == pytest.approx(figures[f"calibrated {metric}"], abs=1e-5)
    assert figures["calibrated auroc"] > 0.8
    assert figures["calibrated unknown_rejected"] > 0.9
    # The threshold lies near the third of only 30 validation photos. Hardly any draw of them rejects a third.
    assert figures["calibrated known_rejected"] < 0.33
    cli("report", "--store", copy)
    assert "Open set" in next(copy.glob("reports/*/report.html")).read_text()


@pytest.mark.slow
def test_a_place_tells_look_alikes_apart(cli, spark, tmp_path):
    train, store = write_plantclef(tmp_path / "train", [0] * 800, labelled=True), ["--store", tmp_path / "store"]
    for path in train.glob("*.xml"):
        north, text = int(path.stem) // 2 % 2, path.read_text()
        place = f"<Latitude>{30 + 30 * north}</Latitude><Longitude>{4.8 + int(path.stem) // 2 / 1000}</Longitude>"
        text = text.replace("<Latitude/><Longitude/>", place)
        path.write_text(text.replace("<ClassId>30", "<ClassId>31").replace("Flos a", "Flos b") if north else text)
    cli("import-plantclef", train, *store)
    cli("photos", *store)
    cli("train", "random", "--frozen", SIZE, *store)
    folder = write_plantclef(tmp_path / "mine", [0], labelled=False)
    (tmp_path / "places.csv").write_text("File;Latitude;Longitude\n0.jpg;60,0;5,0\n")
    places = [("a", ["--at", 30, 5]), ("b", ["--at", 60, 5]), ("b", ["--details", tmp_path / "places.csv"])]
    for species, where in places:
        assert f"Flos {species} L." in cli("predict", folder, "--run=random", *store, *where).out

import pytest

HEADER = "observation_id," + ",".join(["class"] * 150 + ["score"] * 150)


def row(name, classes=range(150), scores=range(150, 0, -1)):
    return ",".join(map(str, [name, *classes, *scores]))


def scored(cli, tmp_path, task, lines, truth, code=0):
    (tmp_path / "file.csv").write_text("\n".join(lines))
    (tmp_path / "truth.csv").write_text(truth)
    finished = cli("score", tmp_path / "file.csv", "--task", task, "--truth", tmp_path / "truth.csv", code=code)
    return finished.err if code else [float(line.split()[-1]) for line in finished.out.splitlines()[1:]]


PLACES = "id;lat;lon;species_id\n7;1;1;29\n8;1;1;30\n"
IMAGES = "ImageId;ClassId\n1;10\n2;10\n3;\n"


def test_a_submission(cli, tmp_path):
    assert scored(cli, tmp_path, "geolifeclef", [HEADER, row(8), row(7)], PLACES) == [0.5, 30, 0.5]
    assert "is valid" in cli("score", tmp_path / "file.csv", "--task", "geolifeclef").out


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (row(8, scores=range(149)), "line 3: has 300 fields, not 301"),
        (row(8, scores=range(150)), "line 3: the scores do not descend"),
        (row(8, classes=[0, *range(149)]), "line 3: a class is listed twice"),
        (row(8, classes=["oak", *range(149)]), "line 3: class_1 is not a whole number"),
        (row(8, scores=["nan", *range(149)]), "line 3: score_1 is blank"),
        (row(7), "line 3: observation 7 has a row already"),
        (row(9), "line 3: observation 9 is not in the test set"),
        ("", "1 test observations have no row (8)"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_malformed_submission(cli, tmp_path, line, message):
    assert message in scored(cli, tmp_path, "geolifeclef", [HEADER, row(7), line], PLACES, code=2)


@pytest.mark.parametrize(
    "lines",
    [
        ["1;10;0.9", "3;10;0.8", "2;10;0.7"],
        ["ImageId,ClassId,Probability", "1.jpg,10,0.9", "", "3.jpg,10,.8", "2.jpg,10,7e-1"],
    ],
)
def test_a_run_file(cli, tmp_path, lines):
    assert scored(cli, tmp_path, "plantclef", lines, IMAGES) == pytest.approx([(1 + 2 / 3) / 2, 1], abs=1e-6)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2;10;1.5", "line 3: probability is not a number from 0 to 1"),
        ("2;10", "line 3: has 2 fields, not 3"),
        ("1;10;0.1", "line 3: image 1 has a line for class 10 already"),
        ("4;10;0.1", "line 3: image 4 is not in the test set"),
    ],
)
def test_a_malformed_run_file(cli, tmp_path, line, message):
    assert message in scored(cli, tmp_path, "plantclef", ["1;10;0.9", "", line], IMAGES, code=2)

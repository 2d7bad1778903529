import divshift


def test_the_demo_beats_chance(cli, spark, tmp_path):
    assert "synthetic" in cli("demo", tmp_path).out
    query = "SELECT min(shifted) FROM results WHERE train = 'random' AND metric = 'top1_obs'"
    assert divshift.open(tmp_path / "store").frame(query).item() > 0.5  # Chance is 1 in 16.


def test_the_demo_keeps_out_of_other_folders(cli, tmp_path):
    (tmp_path / "thesis.txt").touch()
    assert "neither empty nor an earlier demo" in cli("demo", tmp_path, code=2).err

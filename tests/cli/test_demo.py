import pytest

import divshift


@pytest.mark.slow
def test_the_demo_beats_chance_and_finds_its_planted_shift(cli, spark, tmp_path):
    printed = cli("demo", tmp_path).out
    assert "synthetic" in printed
    assert "The sociopolitical bias costs" in printed  # The north is snowier.
    query = "SELECT min(shifted) FROM results WHERE train = 'random' AND metric = 'top1_obs'"
    assert divshift.open(tmp_path / "store").frame(query).item() > 0.5  # Chance is 1 in 16.
    query = """
        SELECT count(*), min(least(gain_high, in_domain_gain_high)) > 0 FROM results
        WHERE remedy = 'mix_corrected' AND headline
    """
    assert divshift.open(tmp_path / "store").frame(query).row(0) == (12, True)


def test_the_demo_keeps_out_of_other_folders(cli, tmp_path):
    (tmp_path / "thesis.txt").touch()
    assert "neither empty nor an earlier demo" in cli("demo", tmp_path, code=2).err

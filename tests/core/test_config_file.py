import pytest

from divshift import InputError
from divshift.config_file import adjust_config, load_config
from tests.inputs import CONFIG


@pytest.fixture
def path(tmp_path):
    (tmp_path / "build.toml").write_text(CONFIG)
    return tmp_path / "build.toml"


def test_a_file_and_overrides_lie_over_the_preset(path):
    config = load_config(path, ["training.epochs=3", "partitions.casual.where=year = 2020"])
    assert (config.filters.taxon, config.filters.min_years, config.training.epochs) == (211194, 1, 3)
    assert config.partitions["casual"].where == "year = 2020"
    assert config.source.dump == str(path.parent / "dump")


def test_all_problems_come_together(path):
    with pytest.raises(InputError) as refusal:
        load_config(path, ["filters.yeras=[2020]", "split.test=2"])
    assert "Did you mean years?" in str(refusal.value)
    assert "split.test" in str(refusal.value)


def test_taking_a_partition_away_takes_its_inherited_pairs(path):
    assert "spatial" not in load_config(path, ["partitions.wilderness=false"]).biases


def test_a_slip_in_a_pair_is_named(path):
    with pytest.raises(InputError, match="Did you mean casual"):
        load_config(path, ["biases.mine.pairs=[['casul', 'engaged']]"])


def test_what_a_release_fixed_cannot_be_set_later(path):
    with pytest.raises(InputError, match="fixed when a release is built"):
        adjust_config(load_config(path).model_dump(mode="json"), ["split.seed=1"])


def test_credentials_never_reach_a_dump_of_the_config(path):
    assert "hunter2" not in load_config(path, ["spark.hadoop.fs.s3a.secret.key=hunter2"]).model_dump_json()
    with pytest.raises(InputError) as refusal:
        load_config(path, ["source.photos=https://me:hunter2@example.org/photos"])
    assert "hunter2" not in str(refusal.value)


def test_a_loop_of_extends_is_refused(path):
    path.write_text('extends = "build.toml"')
    with pytest.raises(InputError, match="Remove the loop"):
        load_config(path)

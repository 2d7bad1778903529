import io
import json
import tomllib
import zipfile

import numpy as np
import pytest

from divshift import InputError
from divshift.config_file import load_config, read_preset
from divshift.upkeep.public_layers import fetch_layers
from tests.servers import serve


def zipped(name, content):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(f"inner/{name}", content)
    return buffer.getvalue()


def on_loopback(url):
    """The preset's own list, with every address replaced."""
    catalogue = read_preset("nawc.layers")
    for name, entry in catalogue.items():
        if "url" in entry:
            entry["url"] = f"{url}/{name}"
        if "figshare" in entry:
            entry["figshare"]["listing"] = f"{url}/listing"
    return catalogue


def test_downloads_resume_and_give_a_config(tmp_path):
    content, sent = np.random.default_rng(0).bytes(100_000), []

    def respond(request, nth):
        if request.path == "/listing":
            return request.reply(
                200, json.dumps([{"name": "hfp2020.zip", "download_url": f"{server.url}/footprint"}]).encode()
            )
        whole = archives[request.path[1:]]
        start = int(request.headers.get("Range", "bytes=0-")[6:-1])
        sent.append(len(whole[start:][:60_000]))
        return request.reply(206 if start else 200, whole[start:], cut_at=60_000, ETag='"one"')

    with serve(respond) as server:
        catalogue = on_loopback(server.url)
        archives = {name: zipped(entry["path"].replace("*", "1"), content) for name, entry in catalogue.items()}
        config, by_hand = fetch_layers(catalogue, tmp_path)
        assert [line.split(":")[0] for line in by_hand] == ["land_use", "soil"]
        assert (tmp_path / "climate/inner/wc2.1_30s_bio_1.tif").read_bytes() == content
        assert sum(sent) < 4 * 101_000

        (tmp_path / "soil").mkdir()
        (tmp_path / "soil/soil.tif").touch()
        server.requests.clear()
        assert len(fetch_layers(catalogue, tmp_path)[1]) == 1
        assert not server.requests
    assert set(load_config(config).layers) == {"l2_ecoregion", "l3_ecoregion", "hfi", "bio_*", "soil"}
    assert tomllib.loads(config.read_text())["layers"]["bio_*"]["path"] == "climate/inner/wc2.1_30s_bio_*.tif"


def test_every_failure_is_named(tmp_path):
    with serve(lambda request, _: request.reply(404)) as server, pytest.raises(InputError) as refusal:
        fetch_layers(on_loopback(server.url), tmp_path)
    assert str(refusal.value).count("HTTP Error 404") == 4


def test_a_users_own_files_stay(tmp_path):
    own = {"layers.toml": b"mine", "climate/download.zip": zipped("a.tif", "theirs"), "climate/inner/a.tif": b"mine"}
    for name, content in own.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    catalogue = {"climate": {"path": "a.tif", "config": {}}}
    for refusal, in_the_way in (("did not write", "layers.toml"), ("another file of this name", "climate/inner/a.tif")):
        with pytest.raises(InputError, match=refusal):
            fetch_layers(catalogue, tmp_path)
        assert (tmp_path / in_the_way).read_bytes() == b"mine"
        (tmp_path / in_the_way).unlink()
        (tmp_path / "layers.toml").unlink(missing_ok=True)
    fetch_layers(catalogue, tmp_path)
    assert (tmp_path / "climate/download.zip").read_bytes() == own["climate/download.zip"]

import time
from io import BytesIO

import polars as pl
import pytest
from PIL import Image
from upath import UPath

from divshift.config import Photos
from divshift.store import Store
from divshift.udfs.photos import fetch, pace
from divshift.udfs.photos.results import ResultWriter
from tests.servers import free_port, serve

LIMITS = Photos(size="small", timeout_s=0.5, attempts=2, max_megabytes=0.1, max_megapixels=1, connections=16)


def image(mode="RGB", kind="JPEG", side=60):
    buffer = BytesIO()
    Image.effect_noise((60, 60), 50).resize((side, side), Image.NEAREST).convert(mode).save(buffer, kind)
    return buffer.getvalue()


JPEG = image()
ANSWERS = {
    "jpeg": (lambda request, _: request.reply(200, JPEG), "ok"),
    "palette": (lambda request, _: request.reply(200, image("P", "PNG")), "ok"),
    "cmyk": (lambda request, _: request.reply(200, image("CMYK")), "ok"),
    "grey": (lambda request, _: request.reply(200, image("L")), "ok"),
    "deleted": (lambda request, _: request.reply(404), "not_found"),
    "forbidden": (lambda request, _: request.reply(403), "not_found"),
    "busy_once": (lambda request, n: request.reply(503, Retry_After=1) if n == 1 else request.reply(200, JPEG), "ok"),
    "busy": (lambda request, _: request.reply(503), "unavailable"),
    "stalls": (lambda request, _: time.sleep(2), "unavailable"),
    "cut_off": (lambda request, _: request.reply(200, JPEG, cut_at=500), "unavailable"),
    "half_a_jpeg": (lambda request, _: request.reply(200, JPEG[:1000]), "not_image"),
    "page": (lambda request, _: request.reply(200, b"<html>"), "not_image"),
    "heavy": (lambda request, _: request.reply(200, bytes(200_000)), "too_large"),
    "wide": (lambda request, _: request.reply(200, image("1", "PNG", 2000)), "too_large"),
}


def fetch_all(server, names, folder, limits=LIMITS, known=(), source=None):
    writer = ResultWriter(Store(folder), server.url, "small", UPath(folder / "photos/failures"))
    wanted = ((number, f"{name}.jpg") for number, name in enumerate(names))
    fetch.fetch_photos(wanted, source or server.url, limits, writer, known)
    return pl.read_parquet(folder / "photos").sort("photo_id")


def test_each_answer_gets_its_status(tmp_path):
    with serve(lambda request, nth: ANSWERS[request.path[1:-4]][0](request, nth)) as server:
        rows = fetch_all(server, ANSWERS, tmp_path)
    assert dict(zip(ANSWERS, rows["status"], strict=True)) == {name: status for name, (_, status) in ANSWERS.items()}
    assert rows["image"][0] == JPEG
    assert (server.requests["/deleted.jpg"], server.requests["/busy.jpg"]) == (1, 2)


def test_retry_after_is_honoured(tmp_path):
    with serve(ANSWERS["busy_once"][0]) as server:
        fetch_all(server, ["one"], tmp_path)
    assert server.times[1] - server.times[0] >= 1


def test_connections_are_kept_alive(tmp_path):
    with serve(ANSWERS["jpeg"][0]) as server:
        fetch_all(server, range(200), tmp_path)
    assert len(server.clients) <= LIMITS.connections


def test_stops_when_everything_fails(tmp_path):
    with serve(ANSWERS["forbidden"][0]) as server:
        rows = fetch_all(server, range(5000), tmp_path)
    assert len(rows) < pace.WINDOW + LIMITS.connections


def test_goes_on_through_failures_while_known_photos_still_come(tmp_path):
    with serve(lambda request, _: request.reply(200 if "known" in request.path else 403, JPEG)) as server:
        assert len(fetch_all(server, range(1500), tmp_path, known=["known.jpg"])) == 1500


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_environments_proxy_is_used_and_its_password_is_kept_out_of_the_store(scheme, tmp_path, monkeypatch):
    with serve(lambda request, _: request.reply(407 if request.command == "CONNECT" else 200, JPEG)) as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv(f"{scheme}_proxy", proxy.url.replace("//", "//someone:made-up-password@"))
        host = f"127.0.0.1:{free_port()}"
        rows = fetch_all(proxy, ["one"], tmp_path, source=f"{scheme}://{host}")
    assert list(proxy.requests) == [host if scheme == "https" else f"http://{host}/one.jpg"]
    assert rows["status"].item() == ("unavailable" if scheme == "https" else "ok")
    assert "made-up-password" not in str(rows["detail"].item())


def test_a_long_pause_is_left_to_the_next_run(tmp_path):
    with serve(lambda request, _: request.reply(503, Retry_After=3600)) as server:
        assert set(fetch_all(server, range(5000), tmp_path)["status"]) == {"unavailable"}
    assert server.requests.total() <= LIMITS.connections


def test_a_path_from_the_dump_leads_nowhere_else(tmp_path):
    with serve(ANSWERS["jpeg"][0]) as server:
        assert fetch_all(server, ["photos/1/small.jpg/../../x"], tmp_path)["status"].to_list() == ["not_found"]
    assert not server.requests

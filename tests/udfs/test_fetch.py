import time
from io import BytesIO

import polars as pl
from PIL import Image

from divshift.config import Photos
from divshift.store import Store
from divshift.udfs.photos import fetch, pace
from tests.servers import serve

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


def fetch_all(server, names, folder, limits=LIMITS):
    fetch.fetch_photos(
        ((number, f"{name}.jpg") for number, name in enumerate(names)), server.url, limits, Store(folder)
    )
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
    assert set(rows["status"]) == {"unavailable"}  # A source that is shut says nothing final about a photo.


def test_stops_when_nearly_everything_fails(tmp_path):
    with serve(lambda request, _: request.reply(200 if request.path.endswith("00.jpg") else 403, JPEG)) as server:
        assert len(fetch_all(server, range(5000), tmp_path)) < 2 * pace.WINDOW


def test_a_long_pause_is_left_to_the_next_run(tmp_path):
    with serve(lambda request, _: request.reply(503, Retry_After=3600)) as server:
        assert set(fetch_all(server, range(5000), tmp_path)["status"]) == {"unavailable"}
    assert server.requests.total() <= LIMITS.connections


def test_a_path_from_the_dump_leads_nowhere_else(tmp_path):
    with serve(ANSWERS["jpeg"][0]) as server:
        assert fetch_all(server, ["photos/1/small.jpg/../../x"], tmp_path)["status"].to_list() == ["not_found"]
    assert not server.requests

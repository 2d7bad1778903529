"""An outage is never final, and a photo that is gone is."""

import shutil
from collections import Counter

import numpy as np
import pytest
import simplejpeg

import divshift
from divshift.upkeep.outage import Evidence, outage
from tests.inputs import SMALL_RECIPE, streamed

FAULTS = {
    "403": lambda request, _: request.reply(403),
    "page": lambda request, _: request.reply(200, b"<html>Back soon</html>"),
    "503": lambda request, _: request.reply(503),
}
STATUSES = "SELECT status, count(*) FROM photos JOIN downloads USING (photo_id) GROUP BY 1 ORDER BY 1"


def id_of(request):
    return int(request.path.split("/")[2])


@pytest.mark.slow
def test_no_outage_is_published_or_given_up_on_and_refresh_heals_by_itself(operator):
    old = {photo for (photo,) in operator.rows("SELECT photo_id FROM photos")}
    operator.new_dump(20261127)
    for fault in ("403", "page", *["503"] * 5):
        operator.server.fault = lambda request, _, fault=fault: None if id_of(request) in old else FAULTS[fault]
        assert "against 0.0% the month before" in operator.refresh(code=1).out
        assert operator.current() == operator.first
    states = operator.states(code=1)
    assert (states["refresh"], states[f"release {operator.newest()}"]) == ("unfinished", "unpublished")

    new = sorted(photo for (photo,) in operator.rows("SELECT DISTINCT photo_id FROM fetched") if photo not in old)
    operator.server.fault = lambda request, _: FAULTS["403"] if id_of(request) in new[:8] else None
    operator.refresh()
    assert operator.current() == operator.newest()
    assert dict(operator.rows(STATUSES))["not_found"] == 8
    assert set(operator.states(code=0).values()) == {"done", "current"}
    assert operator.rows("SELECT photos_fetched, photos_failed FROM jobs ORDER BY started_at")[-1] == (len(new) - 8, 8)


@pytest.mark.slow
def test_a_first_refresh_that_meets_an_outage_is_no_dead_end(operator):
    shutil.rmtree(operator.store)
    operator.server.fault = lambda request, _: FAULTS["403"]
    assert "not one photo could be fetched (HTTP 403)" in operator.refresh(code=2).err
    assert operator.states(code=2)["store"] == "empty"
    assert "no release is current yet" in operator.run("sql", code=2).err

    # Now each of some photos fails just once, which is too few for the rate to show.
    asked = set()

    def once(request, _):
        fails = id_of(request) % 100 == 0 and request.path not in asked
        asked.add(request.path)
        return FAULTS["403"] if fails else None

    operator.server.fault = once
    assert "came at a second try" in operator.run("photos", "--retry", code=1).out
    operator.refresh()
    assert [status for status, _ in operator.rows(STATUSES)] == ["ok"]


@pytest.mark.parametrize(
    ("known", "new", "failed", "passing", "usual", "is_down"),
    [
        ({"ok": 40}, 1000, 60, 0, 0.02, False),
        ({"ok": 40}, 1000, 200, 0, 0.02, True),
        ({"ok": 40}, 1000, 330, 0, 0.3, False),
        ({"ok": 38, "not_found": 2}, 3, 3, 0, 0.0, False),
        ({"unavailable": 40}, 3, 3, 3, 0.0, True),
        ({"ok": 40}, 0, 0, 0, 0.0, False),
        ({"ok": 40}, 1000, 600, 0, None, False),
        ({"ok": 40}, 1000, 200, 200, None, True),
        ({"ok": 10}, 1000, 990, 0, None, True),
    ],
)
def test_what_counts_as_an_outage(known, new, failed, passing, usual, is_down):
    seen = Evidence(Counter(known), Counter(), new, failed, passing, usual)
    assert bool(outage(seen, 0.05, 0.95)) == is_down
    assert outage(seen, 1, 0.95) is None


def grey(request, _):
    request.reply(200, simplejpeg.encode_jpeg(np.full((60, 80, 3), 128, np.uint8)))


def as_at_the_source(operator, world):
    stored = streamed(divshift.open(operator.store))
    return all(image == next(world.parent.glob(f"bucket/photos/{id}/*")).read_bytes() for id, image in stored.items())


@pytest.mark.slow
def test_one_image_for_every_request_is_an_outage(operator, world):
    operator.new_dump(20261127)
    operator.server.fault = lambda request, _: grey
    assert "it gave one image for" in operator.refresh(code=1).out
    assert operator.current() == operator.first
    operator.server.fault = lambda request, _: None
    operator.refresh()
    assert operator.current() == operator.newest()
    assert as_at_the_source(operator, world)


@pytest.mark.slow
def test_a_few_such_images_that_were_stored_and_trained_on_are_fetched_again(operator, world):
    operator.new_dump(20261127)
    operator.server.fault = lambda request, _: grey if id_of(request) % 10 == 0 else None
    operator.refresh("--set=photos.max_failing=1")
    operator.run("train", "random", "--frozen", f"--set={SMALL_RECIPE[0]}")
    assert not as_at_the_source(operator, world)

    operator.server.fault = lambda request, _: None
    assert "it gave one image for" in operator.run("photos", "--set=photos.max_failing=0.05", code=1).out
    operator.run("photos")
    assert as_at_the_source(operator, world)
    assert not list(operator.store.glob("runs/*")), "it had learnt from them"
    operator.run("verify")


@pytest.mark.slow
def test_a_file_that_was_uploaded_several_times_is_kept(operator):
    operator.new_dump(20261127)
    operator.server.fault = lambda request, _: grey if id_of(request) % 50 == 0 and id_of(request) > 1900 else None
    operator.refresh()
    assert [status for status, _ in operator.rows(STATUSES)] == ["ok"]

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from divshift.tables.lines import Block, Header
from divshift.udfs.layers.cover import Cover
from divshift.udfs.sources.dump.place_filter import PlaceFilter

HEADER = Header(("latitude", "id", "longitude"), "\t", quoted=False, line=1, end=0)
COVER = Cover.of(np.array([[-1.2, -0.7, -0.1, 0.4], [179.6, 89.6, 179.9, 90], [-180, -3, -179.8, -2.1]]))
SPELLINGS = ["{}", "{:.0f}", "{:.1f}", "{:e}", "{:+f}", " {}", "{:012.3f}", "{:.0f}."]


def near(*degrees):
    offsets = st.sampled_from([0, 0.5, -0.5, 1, -1]) | st.floats(-2, 2)
    spelt = st.tuples(st.sampled_from(SPELLINGS), st.sampled_from(degrees), offsets)
    return spelt.map(lambda drawn: drawn[0].format(drawn[1] + drawn[2]))


def picked(places):
    text = "".join(f"{latitude}\t{number}\t{longitude}\n" for number, (longitude, latitude) in enumerate(places))
    block, passed_over = PlaceFilter(COVER, HEADER).pick(Block(text.encode(), 2))
    numbers = [int(line.split(b"\t")[1]) for line in block.data.splitlines()]
    assert len(numbers) + passed_over == len(places)
    return numbers


@given(st.lists(st.tuples(near(0, 180, -180, 360), near(0, 90, -2)), min_size=20))
def test_no_covered_place_is_passed_over(places):
    longitudes, latitudes = np.array([list(map(float, place)) for place in places]).T
    assert set(np.flatnonzero(COVER.holds(longitudes, latitudes))) <= set(picked(places))


def test_only_a_plain_far_place_is_passed_over():
    assert picked([("20.5", "10"), ("20.5", ""), ("east", "10"), ("20.5", "91"), ("-20", "-10.25")]) == [1, 2, 3]

"""Synthetic tables, each with a habit of some portal or field worker."""

import json
import zipfile
from datetime import date, timedelta

import geopandas
import numpy as np
import polars as pl
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer

from divshift import InputError
from divshift.tables.conversion import read_leniently
from divshift.tables.degrees import LATITUDE, LONGITUDE, METRES
from divshift.udfs.sources.exports.portals import built_in, portal_of
from divshift.udfs.sources.exports.tables import parquet, text
from tests.scanning import account_of, scan

PLAIN = {"Species": "Viola alba", "Latitude": 50.1, "Longitude": 4.1}


@pytest.fixture
def write(tmp_path):
    def write(changes, usual=PLAIN):
        pl.DataFrame([usual | change for change in changes], infer_schema_length=None).write_csv(tmp_path / "rows.csv")
        return tmp_path / "rows.csv"

    return write


@pytest.fixture
def read(write, tmp_path):
    def read(changes, *settings, usual=PLAIN):
        rows, dropped = scan(write(changes, usual), tmp_path, *settings)
        return rows.sort("latitude"), dropped

    return read


def in_turn(column, values):
    """A row for each value, in order of latitude."""
    return [{column: value, "Latitude": 10 + number} for number, value in enumerate(values)]


@given(st.lists(st.tuples(st.sampled_from(["a", "A", "b", None]), st.integers(1, 2), st.integers(1, 2)), min_size=1))
@pytest.mark.slow
def test_only_equal_rows_share_a_key(tmp_path_factory, cells):
    folder = tmp_path_factory.mktemp("keys")
    rows = pl.DataFrame(cells, {"ID": str, "Latitude": int, "Notes": int}, orient="row")
    rows.with_columns(Longitude=4, Species=pl.lit("Viola alba")).write_csv(folder / "rows.csv")
    keys = scan(folder / "rows.csv", folder)[0]["observation_uuid"]
    assert (len(keys), keys.n_unique()) == (len(cells), len(set(cells)))


def test_an_id_that_tells_rows_apart_is_their_key(read):
    rows, _ = read(in_turn("ID", ["P1", "P2"]))
    assert rows["observation_uuid"].to_list() == ["record:p1", "record:p2"]


def test_a_key_does_not_depend_on_how_the_file_was_saved(read, tmp_path):
    expected, _ = read([{"Date": "2020-06-23", "Depth": 1.5}])
    (tmp_path / "other.csv").write_text("DEPTH;DATE;SPECIES;LATITUDE;LONGITUDE\n1,5;23.06.2020;Viola alba;50,1;4,1\n")
    assert scan(tmp_path / "other.csv", tmp_path)[0].equals(expected)


def test_a_bad_cell_is_blank_and_counted(read):
    changes = in_turn("Date", ["2020-06-03", "2020-13-45", "0202-06-03", f"{date.today() + timedelta(days=3)}"])
    rows, counts = read([*changes, {"Latitude": "north"}], usual=PLAIN | {"Uncertainty": "30 m", "Date": None})
    assert rows["observed_on"].to_list() == [date(2020, 6, 3), None, None, None]
    assert rows["positional_accuracy"].to_list() == [30] * 4
    assert counts == {"blanked observed_on": 3, "blanked latitude": 1, "no_coordinates": 1}


@pytest.mark.parametrize(
    ("kind", "written", "value"),
    [
        *[
            (LATITUDE, each, 50.51)
            for each in ("50°30'36\"N", "N 50 30 36", "50d30m36", "50º 30,6' N", "50:30:36", "\uff15\uff10.51")
        ],
        *[(LATITUDE, each, -0.5) for each in ("-0 30", "0°30'S", "0.5 S", "0,5S")],
        *[(LATITUDE, each, None) for each in ("50 61", "91 N", "50 W", "50.5 30", "50-51", "SJ6593")],
        *[(LONGITUDE, each, -120.25) for each in ("120°15'W", "120 15 O", "W120.25")],
        *[(METRES, each, 1500) for each in ("1.5 km", "±1500m", "1500 metres")],
        *[(METRES, each, None) for each in ("Unknown", "-1", "3 minutes")],
    ],
)
def test_angles_and_distances(kind, written, value):
    assert read_leniently(kind, pl.Series([written])).item() == pytest.approx(value)


def test_degrees_in_several_columns_need_their_hemisphere(read):
    parts = {"Species": "Viola alba", "Lat deg": 10, "Lat min": 30, "Lat sec": 36, "Long deg": 4, "Long min": 15}
    with pytest.raises(InputError, match=r"no hemisphere\. Set source\.hemispheres"):
        read([{}], usual=parts)
    for rows, _ in (read([{}], "source.hemispheres=SW", usual=parts), read([{"N/S": "S", "E/W": "W"}], usual=parts)):
        assert rows.select("latitude", "longitude").row(0) == pytest.approx((-10.51, -4.25))


@pytest.mark.parametrize(
    ("titles", "place"),
    [(("Lat (S)", "Long (W)"), (-10.5, -4.5)), (("Lat_S", "Lon_S"), (10.5, 4.5)), (("Site's lat", "Lon"), (10.5, 4.5))],
)
def test_a_title_may_name_a_hemisphere(titles, place, read):
    rows, _ = read([dict(zip(titles, (10.5, 4.5), strict=True))], usual={"Species": "Viola alba"})
    assert rows.select("latitude", "longitude").row(0) == place


def test_projected_columns_are_never_taken_for_degrees(read):
    x, y = Transformer.from_crs(4326, 27700, always_xy=True).transform(-2.5, 53.1)
    usual = {"Species": "Viola alba", "Easting": x, "Northing": y}
    with pytest.raises(InputError, match=r"Easting and Northing are not degrees\. Set source\.crs"):
        read([{}], usual=usual)
    rows, dropped = read([{}, {"Easting": 0, "Northing": 0}], "source.crs=EPSG:27700", usual=usual)
    assert rows.select("longitude", "latitude").row(0) == pytest.approx((-2.5, 53.1))
    assert dropped == {"no_coordinates": 1}


def test_swapped_columns_are_refused_with_the_line_that_mends_them(read):
    with pytest.raises(InputError, match="swapped") as refusal:
        read([{"Latitude": -121.5, "Longitude": 36.5}])
    rows, _ = read([{"Latitude": -121.5, "Longitude": 36.5}], str(refusal.value).splitlines()[-1].strip())
    assert rows["latitude"].item() == 36.5


@pytest.mark.parametrize("name", ["a.gpkg", "a.shp", "a.fgb", "a.parquet"])
def test_points_in_a_gis_file_of_any_projection(name, tmp_path):
    columns = {"species": ["Viola alba", "Poa annua"], "latitude": [1, 2]}
    points = geopandas.GeoDataFrame(columns, geometry=shapely.points([4.1, 4.2], [50.1, 50.2]), crs=4326).to_crs(3035)
    (points.to_parquet if name.endswith("parquet") else points.to_file)(tmp_path / name)
    rows, _ = scan(tmp_path / name, tmp_path)
    assert dict(rows.select("species", pl.col("latitude").round(6)).rows()) == {"Viola alba": 50.1, "Poa annua": 50.2}


def test_a_time_in_utc_gives_the_day_at_its_place(read):
    canberra = PLAIN | {"Longitude": 149.1}
    times = ["2019-03-01T13:00:00Z", "2019-06-01T13:00:00Z", "2019-03-01T00:00:00Z", "2019-03-01T23:00:00-05:00"]
    rows, _ = read([{"Date": time, "Latitude": -35.3 + step / 100} for step, time in enumerate(times)], usual=canberra)
    assert [f"{day:%m-%d}" for day in rows["observed_on"]] == ["03-02", "06-01", "03-01", "03-01"]


def test_a_zero_is_an_absence_unless_the_status_says_otherwise(read):
    cells = [(0, None), (0, "present"), (3, "Not detected"), ("X", None), ("0.0", None)]
    changes = [
        {"Count": str(count), "occurrenceStatus": status, "Latitude": n + 1} for n, (count, status) in enumerate(cells)
    ]
    rows, dropped = read(changes)
    assert (rows["latitude"].to_list(), dropped) == ([2, 4], {"absent": 3})


def test_a_models_background_points_are_no_records(read):
    rows, dropped = read(in_turn("CLASS", [1, 0, 0]))
    assert (len(rows), dropped) == (1, {"absent": 2})


def test_a_record_has_its_own_day_and_not_its_cameras(read):
    days = {"Camera.Start.Date": "2019-10-01", "Camera.End.Date": "2020-01-10", "Photo.Date": "43800"}
    assert read([days])[0]["observed_on"].item() == date(2019, 12, 1)
    assert read([{"Start date": "2019-10-01", "End date": "2019-10-09"}])[0]["observed_on"].item() is None


@pytest.mark.parametrize("written", ["2000-MAY-26", "26/May/2000", "May 26, 2000", "20000526", "36672"])
def test_a_days_spellings(written, read):
    assert read([{"Observation.Date": written}])[0]["observed_on"].item() == date(2000, 5, 26)


def test_a_column_for_each_species_is_refused(read):
    with pytest.raises(InputError, match="a column for each species"):
        read([{"Viola.alba": 1, "Poa annua": 0, "Bellis_perennis": 3}], usual={"Latitude": 50.1, "Longitude": 4.1})


def test_a_row_that_was_cut_off_is_not_filled_up(tmp_path):
    (tmp_path / "rows.csv").write_text("Latitude,Longitude,Species\n50.1,4.1,Viola alba\n    \n50.2,4.")
    with pytest.raises(InputError, match="1 of 2 rows are malformed"):
        scan(tmp_path / "rows.csv", tmp_path)


def test_places_alone_are_records(read):
    rows, _ = read([{"lon": 4.1, "lat": 50.1}, {"lon": 4.1, "lat": 50.2}], usual={})
    assert rows.select("latitude", "species").rows() == [(50.1, None), (50.2, None)]


def test_one_name_in_two_kingdoms_is_two_species(read):
    rows, _ = read(in_turn("kingdom", ["Plantae", "Animalia", "Metazoa"]), usual=PLAIN | {"Species": "Agathis montana"})
    plant, animal, also_animal = rows["species_id"]
    assert plant != animal == also_animal


def test_common_names_and_codes_stay_whole(read):
    names = ["Great spotted woodpecker", "Great spotted cuckoo", "Badger", "BADGER", "Unknown bird"]
    rows, _ = read(in_turn("Species", names))
    assert rows["species"].to_list() == [*names[:2], "BADGER", "BADGER", None]


def test_the_account_shows_each_choice_and_what_was_passed_over(write):
    row = {"Art": "Rotfuchs", "Wiss. Name": "Vulpes vulpes", "Breite": 50.1, "Länge": 4.1, "Datum": "23.06.2020"}
    path = write([row | {"Date entered": "2021-01-01", "Total": 4, "private_latitude": 12.345}], usual={})
    lines = [line.split() for line in account_of(path).splitlines()]
    assert ["scientific_name", "Wiss.", "Name", "Vulpes", "vulpes"] in lines
    assert ["observed_on", "Datum", "23.06.2020"] in lines
    assert all(said in account_of(path) for said in ("may be dates: Date entered", "may be counts: Total"))
    assert "12.345" not in account_of(path)
    assert "observed_on  " not in account_of(path, "source.columns.Datum=unused")


@pytest.mark.parametrize("name", built_in())
def test_each_portal_is_known_by_its_own_signs(name):
    portal = built_in()[name]
    assert [titles for titles in portal.known_by if portal_of(titles, None) is not portal] == []


def test_a_user_declares_a_portal(read, tmp_path):
    declared = 'title = "our atlas"\ncolumns.observer = ["Wer"]\ncodes.rejected.Stufe = "^f$"\n'
    (tmp_path / "ours.toml").write_text(declared)
    rows, dropped = read([{"Stufe": "F"}, {"Stufe": "ok", "Wer": "A"}], f"source.portal={tmp_path}/ours.toml")
    assert (rows["observer_id"].count(), dropped) == (1, {"rejected": 1})
    (tmp_path / "ours.toml").write_text(declared.replace("observer", "observers"))
    with pytest.raises(InputError, match=r"ours\.toml: .*no field observers"):
        read([{}], f"source.portal={tmp_path}/ours.toml")


def test_an_event_takes_its_place_from_its_parent_and_a_default_fills_in(tmp_path):
    def fields(*terms):
        return "".join(
            f'<field index="{n}" term="http://rs.tdwg.org/dwc/terms/{term}"/>' for n, term in enumerate(terms)
        )

    meta = f"""<archive xmlns="http://rs.tdwg.org/dwc/text/">
        <core rowType="http://rs.tdwg.org/dwc/terms/Event" fieldsTerminatedBy="|"><id index="0"/>
            <files><location>e.txt</location></files>
            {fields("eventID", "parentEventID", "decimalLatitude", "decimalLongitude", "eventDate")}
        </core>
        <extension rowType="http://rs.tdwg.org/dwc/terms/Occurrence" fieldsTerminatedBy="\\t"><coreid index="0"/>
            <files><location>o.txt</location></files>{fields("eventID", "specificEpithet", "eventDate")}
            <field term="http://rs.tdwg.org/dwc/terms/genus" default="Viola"/>
        </extension>
    </archive>"""
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("meta.xml", meta)
        archive.writestr("e.txt", "site||50|4|\nplot|site|||\nvisit|plot|||2020-06-03\n")
        archive.writestr("o.txt", "visit\talba\t\nvisit\tcanina\t2020-06-04\nlost\talba\t\n")
    rows, dropped = scan(tmp_path / "a.zip", tmp_path)
    expected = [("Viola alba", 50, date(2020, 6, 3)), ("Viola canina", 50, date(2020, 6, 4))]
    assert (sorted(rows.select("species", "latitude", "observed_on").rows()), dropped) == (
        expected,
        {"no_coordinates": 1},
    )


def test_a_camera_trap_package_has_its_places_in_the_deployments(tmp_path):
    (folder := tmp_path / "package").mkdir()
    (folder / "datapackage.json").write_text(json.dumps({"resources": []}))
    (folder / "deployments.csv").write_text("deploymentID,latitude,longitude\nd,51.4,4.7\n")
    (folder / "observations.csv").write_text(
        "observationID,deploymentID,eventStart,observationType,scientificName\n"
        "1,d,2020-05-30T23:30:00Z,animal,Vulpes vulpes\n2,d,2020-05-30T10:00:00Z,blank,\n"
    )
    rows, dropped = scan(folder / "datapackage.json", tmp_path)
    assert rows.select("species", "latitude", "observed_on").rows() == [("Vulpes vulpes", 51.4, date(2020, 5, 31))]
    assert dropped == {"absent": 1}


@pytest.mark.parametrize("seed", range(4))
def test_pieces_of_a_file_give_what_the_whole_gives(seed, tmp_path, monkeypatch):
    random = np.random.default_rng(seed)
    notes = ["", "plain"] if seed % 2 else ["", 'a "quoted"\nline', "\n\n", '"']
    rows = pl.DataFrame({"Notes": random.choice(notes, 60), "Latitude": np.arange(60) + 0.5, "Longitude": 4.0})
    # Only the last row shows that the day comes first.
    rows = rows.with_columns(Date=pl.Series(["03/04/2020"] * 59 + ["23/04/2020"]), Species=pl.lit("Viola alba"))
    rows.write_csv(tmp_path / "rows.csv", separator="\t" if seed % 2 else ",")
    rows.write_parquet(tmp_path / "rows.parquet", row_group_size=7)
    whole = scan(tmp_path / "rows.csv", tmp_path)[0]
    assert whole["observed_on"].dt.month().to_list() == [4] * 60
    monkeypatch.setattr(text, "PIECE_BYTES", int(random.integers(150, 400)))
    monkeypatch.setattr(parquet, "PIECE_BYTES", 5000)
    monkeypatch.setattr(parquet, "ROWS_AT_ONCE", 10)
    for name in ("rows.csv", "rows.parquet"):
        assert scan(tmp_path / name, tmp_path)[0].equals(whole)

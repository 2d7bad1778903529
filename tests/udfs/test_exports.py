"""Synthetic tables in the layouts that people have."""

import zipfile
from datetime import date

import polars as pl
import pytest
import xlsxwriter

from divshift import InputError
from divshift.udfs.sources.exports.names import parse_name
from divshift.udfs.sources.licences import licence
from tests.scanning import scan

X = "\u00d7"
PLACE = {"latitude": 36.5, "longitude": -121.5}
WEBSITE = PLACE | {"id": 1, "scientific_name": "Viola alba", "observed_on": date(2020, 6, 3), "user_login": "a"}
GBIF = {"gbifID": 1, "decimalLatitude": 36.5, "decimalLongitude": -121.5, "eventDate": "2020-06-03", "recordedBy": "a"}
GBIF |= {"scientificName": "Viola alba L.", "genus": "Viola", "species": "Viola alba", "taxonKey": 7, "speciesKey": 7}
TAXA = f"""taxon_id,ancestry,rank_level,name
48460,,100,Life
1,48460,20,Viola
9,48460/1,11,Viola alba
2,48460/1/9,10,Viola alba
3,48460/1,10,Viola {X} mixta
4,48460/1,10,Viola alba {X} rubra
"""


@pytest.fixture
def read(tmp_path):
    def read(usual, changes, *settings):
        key = next((name for name in ("id", "gbifID") if name in usual), None)
        rows = [usual | ({key: number} if key else {}) | change for number, change in enumerate(changes, start=1)]
        pl.DataFrame(rows, infer_schema_length=None).write_csv(tmp_path / "rows.csv")
        return scan(tmp_path / "rows.csv", tmp_path, *settings)

    return read


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("https://creativecommons.org/licenses/by-nc-sa/4.0/legalcode", "CC-BY-NC-SA"),
        ("http://creativecommons.org/licenses/by-nd-nc/1.0/", "CC-BY-NC-ND"),
        ("http://creativecommons.org/publicdomain/zero/1.0/", "CC0"),
        *[
            (text, "CC-BY-NC")
            for text in ("CC_BY_NC_4_0", "CC BY\u2013NC 3.0", "(c) A, some rights reserved (CC BY-NC)")
        ],
        ("Creative Commons Attribution-NoDerivatives 4.0 International", "CC-BY-ND"),
        *[("CC-BY", "CC-BY"), ("cc0_1_0", "CC0"), ("Public Domain", "PD"), ("PD", "PD")],
        *[
            (text, None)
            for text in ("All rights reserved by A", "Photo by A", "by", "Derby", "Not CC BY", "CC BY 4.0 NC")
        ],
        *[(text, None) for text in ("CC BY, for research only", "All rights reserved (CC0)", "Non-commercial (CC BY)")],
        *[(text, None) for text in ("https://example.org/licenses/by/4.0/", "Mark", "Zero", "A. Smith (Mark)")],
    ],
)
def test_only_a_recognised_licence_is_one(text, code):
    assert licence(text) == code


@pytest.mark.parametrize(
    ("text", "species"),
    [
        *[
            (text, "Viola alba")
            for text in ("Viola alba (L.) Ser.", "viola_alba", "VIOLA ALBA", "Viola (Nominium) alba")
        ],
        *[
            (text, "Viola alba")
            for text in (
                "Viola alba subsp. cf. minor",
                "Viola alba N?e",
                "Viola alba minor group",
                f"Viola alba minor {X} major",
            )
        ],
        *[(text, None) for text in ("Viola", "Viola L.", "Viola sp.", "Viola spp", "Viola cf. alba", "cf. Viola alba")],
        *[
            (text, None)
            for text in ("Viola alba agg.", "Viola alba complex", "Viola sect. Nominium", "Viola alba/rubra")
        ],
        *[
            (text, None)
            for text in ("Viola alba?", "Viola de Candolle", "Viola 'Peace'", f"{X} Violopsis", "Viola hybrid")
        ],
        *[(text, f"Viola {X} mixta") for text in (f"Viola {X}mixta Kern.", "Viola x mixta", "Viola X mixta")],
        *[(text, f"Viola alba {X} rubra") for text in ("Viola alba x rubra", f"Viola alba L. {X} V. rubra Mill.")],
        (f"Viola alba {X} Noisettia rubra", f"Viola alba {X} Noisettia rubra"),
        (f"{X}Violopsis mixta", f"{X} Violopsis mixta"),
        ("Capsella bursa-pastoris", "Capsella bursa-pastoris"),
    ],
)
def test_the_species_in_a_name(text, species):
    assert parse_name(text).species == species


@pytest.mark.parametrize("with_taxa", [False, True])
def test_matching_by_name_respects_rank(with_taxa, read, tmp_path):
    (tmp_path / "taxa.csv").write_text(TAXA)
    names = ["Viola alba", "Viola alba", "Viola cf. alba", "Viola x mixta", "Viola alba x rubra"]
    changes = [{"scientific_name": name, "taxon_species_name": None} for name in names]
    changes[0]["taxon_species_name"] = "Viola alba"
    rows, _ = read(WEBSITE, changes, *([f"source.taxa={tmp_path}/taxa.csv"] if with_taxa else []))
    assert rows["species"].to_list() == ["Viola alba", None, None, f"Viola {X} mixta", f"Viola alba {X} rubra"]
    assert rows["taxon_id"].n_unique() == 5
    assert (rows["taxon_id"].to_list() == [2, 9, 1, 3, 4]) == with_taxa


def test_gbifs_keys_stay_and_its_guesses_do_not(read):
    changes = [{}, {"taxonKey": 8, "scientificName": "Viola alba subsp. minor L."}]
    changes += [{"verbatimScientificName": name} for name in ("Viola cf. alba", f"Viola alba {X} rubra")]
    rows, _ = read(GBIF, changes)
    assert rows["species"].to_list() == ["Viola alba", "Viola alba", None, f"Viola alba {X} rubra"]
    assert rows.select("taxon_id", "species_id")[:2].rows() == [(7, 7), (8, 7)]
    assert rows.select("gbif_id", "gbif_taxon_key", "gbif_species_key").row(3) == (4, "7", "7")
    assert rows["species_id"][3] != 7


def test_fossils_gardens_and_wrong_places_are_counted(read):
    changes = [{"basisOfRecord": kind} for kind in ("FossilSpecimen", "LIVING_SPECIMEN", "PRESERVED_SPECIMEN")]
    changes += [{"issues": flags} for flags in ("cdround,cucdmis", "ZERO_COORDINATE", "CONTINENT_COORDINATE_MISMATCH")]
    rows, dropped = read(GBIF, changes)
    assert (rows["gbif_id"].to_list(), dropped) == ([3, 6], {"not_wild": 2, "wrong_place": 2})


def test_a_padded_month_is_no_date_and_its_parts_may_be_one(read):
    parts = [("2020-06-01", None), ("2020-06-01", 1), (None, 4), ("2020-06-02/09", 2)]
    rows, _ = read(GBIF | {"year": 2020, "month": 6}, [{"eventDate": written, "day": day} for written, day in parts])
    assert rows["observed_on"].to_list() == [None, date(2020, 6, 1), date(2020, 6, 4), None]


def test_logins_are_text(read):
    rows, _ = read(WEBSITE, [{"user_login": login} for login in ("007", "7", "7", "NA")])
    assert (rows["observer_id"].drop_nulls().unique_counts().to_list(), rows["observer_id"][3]) == ([1, 2], None)


@pytest.mark.parametrize(
    "row",
    [
        {"name": "Viola alba L.", **PLACE, "prov": "gbif", "date": "2020-06-03", "key": 5},
        {
            "key": 5,
            "scientificName": "Viola alba L.",
            "decimalLatitude": 36.5,
            "decimalLongitude": -121.5,
            "eventDate": "2020-06-03",
        },
        {
            "dwc:genus": "Viola",
            "dwc:specificEpithet": "alba",
            "dwc:decimalLatitude": 36.5,
            "dwc:decimalLongitude": -121.5,
        }
        | {"dwc:year": 2020, "dwc:month": 6, "dwc:day": 3, "taxonID": "urn:1", "latitude": "unused"},
        {"id": 1, "Species": "Viola alba", "Lat": 36.5, "Long": -121.5, "Date": "3 June 2020"},
        PLACE | {"taxon_species_name": "Viola alba", "observed.on": "2020-06-03"},
    ],
    ids=["spocc", "rgbif", "Darwin Core", "a field sheet", "few columns"],
)
def test_layouts(row, read):
    rows, _ = read(row, [{}])
    assert rows.select("species", "latitude", "observed_on").rows() == [("Viola alba", 36.5, date(2020, 6, 3))]


def test_the_refusal_shows_the_line_that_mends_it(read):
    row = {"Y": 36.5, "X": 21.5, "Latin name": "Viola alba", "Survey day": "2020-06-03", "private_latitude": 1}
    with pytest.raises(InputError) as refusal:
        read(row, [{}])
    rows, _ = read(row, [{}], str(refusal.value).splitlines()[-1].strip())
    assert rows.select("species", "latitude", "observed_on").rows() == [("Viola alba", 36.5, date(2020, 6, 3))]


def test_a_workbook_and_parquet_give_what_the_csv_gives(read, tmp_path):
    expected, _ = read(WEBSITE, [{}, {"user_login": "007", "latitude": 36.123}])
    rows = pl.read_csv(tmp_path / "rows.csv", try_parse_dates=True)
    rows.with_columns(pl.col("id").cast(float), geometry=b"\xff", tags=pl.lit(["a"])).write_parquet(
        tmp_path / "a.parquet"
    )
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("About").write(0, 0, "Notes")
        rows.write_excel(book, "Records", position="B3")
    for name in ("a.parquet", "a.xlsx"):
        assert scan(tmp_path / name, tmp_path)[0].equals(expected)


def test_an_archive_is_read_as_its_meta_file_says(tmp_path):
    meta = """<archive xmlns="http://rs.tdwg.org/dwc/text/">
        <core rowType="http://rs.tdwg.org/dwc/terms/Occurrence" ignoreHeaderLines="1">
            <files><location>seen.csv</location></files><id index="0"/>
            <field index="1" term="http://rs.tdwg.org/dwc/terms/decimalLatitude"/>
            <field index="2" term="http://rs.tdwg.org/dwc/terms/decimalLongitude"/>
            <field index="3" term="http://rs.tdwg.org/dwc/terms/scientificName"/>
        </core>
        <extension rowType="http://rs.tdwg.org/ac/terms/Multimedia" ignoreHeaderLines="1">
            <files><location>media.csv</location></files><coreid index="0"/>
            <field index="1" term="http://rs.tdwg.org/ac/terms/accessURI"/>
            <field index="2" term="http://purl.org/dc/terms/rights"/>
            <field index="3" term="http://purl.org/dc/elements/1.1/creator"/>
        </extension>
    </archive>"""
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("meta.xml", meta)
        archive.writestr("seen.csv", "a,b,c,d\nA-1,36,-121,Viola alba\n")
        archive.writestr(
            "media.csv", "coreid,accessURI,rights,creator\nA-1,http://localhost/a.jpg,CC BY-SA,Synthetic\n"
        )
    rows, _ = scan(tmp_path / "a.zip", tmp_path)
    assert rows.select("observation_uuid", "license", "attribution").rows() == [("record:a-1", "CC-BY-SA", "Synthetic")]


def test_empty_rows_and_a_spreadsheets_quotes_between_tabs_change_nothing(tmp_path):
    (tmp_path / "a.txt").write_text('lat\tlon\tscientificName\n\t\t\n36\t-121\t"Viola alba Besser, 1809"\n')
    rows, dropped = scan(tmp_path / "a.txt", tmp_path)
    assert (rows["species"].to_list(), dropped) == (["Viola alba"], {})

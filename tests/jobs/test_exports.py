import zipfile

import numpy as np
import polars as pl
import pytest

import divshift
from divshift.synthetic.photos import draw_flower
from tests.inputs import observation, write_inputs
from tests.servers import serve

WIDE = ["filters.years=[2000]", "filters.min_observations=1", "filters.min_years=1", "filters.taxon=Life"]
WEBSITE = {"id": 1, "uuid": None, "observed_on": "2020-06-01", "user_id": 3, "quality_grade": "research"}
WEBSITE |= {"latitude": 36.5, "longitude": -121.5, "positional_accuracy": 5, "public_positional_accuracy": 5}
WEBSITE |= {"private_latitude": None, "geoprivacy": None, "scientific_name": "Quercus alba", "taxon_id": 10}
WEBSITE |= {"taxon_phylum_name": "Tracheophyta", "taxon_species_name": "Quercus alba", "image_url": None}
GBIF = {"gbifID": 1, "occurrenceID": "https://www.inaturalist.org/observations/77", "phylum": "Tracheophyta"}
GBIF |= {"species": "Quercus alba", "scientificName": "Quercus alba L.", "occurrenceStatus": "PRESENT"}
GBIF |= {"decimalLatitude": 36.5, "decimalLongitude": -121.5, "coordinateUncertaintyInMeters": 5}
GBIF |= {"eventDate": "2020-06-01T10:00", "recordedBy": "synthetic1"}


def table(usual, changes, **options):
    return pl.DataFrame([usual | change for change in changes], infer_schema_length=None).write_csv(**options)


@pytest.fixture
def build(cli, spark, tmp_path):
    config = write_inputs(tmp_path, [observation(0)])

    def run(source, *settings, code=0):
        options = [f"--set={each}" for each in (f"source.dump={source}", *settings)]
        finished = cli("build", config, "--store", tmp_path / "store", *options, code=code)
        return finished.err if code else divshift.open(tmp_path / "store")

    return run


def funnel(benchmark):
    return dict(benchmark.frame("SELECT reason, observations FROM funnel WHERE observations > 0").rows())


@pytest.mark.parametrize("name", ["gbif-simple", "website-export", "website-export-resaved-in-excel"])
@pytest.mark.slow
def test_real_exports_account_for_every_row(name, shared, cli, spark, tmp_path):
    path = shared / f"exports/{name}.csv"
    cli(
        "build",
        shared / "pacific/build.toml",
        "--store",
        tmp_path,
        *(f"--set={each}" for each in (f"source.dump={path}", *WIDE)),
    )
    counts = funnel(divshift.open(tmp_path))
    assert sum(counts.values()) == 400
    raw = pl.read_csv(
        path,
        separator="\t" if name == "gbif-simple" else ",",
        quote_char=None if name == "gbif-simple" else '"',
        infer_schema=False,
    )
    accuracy = next(
        raw[column]
        for column in ("public_positional_accuracy", "positional_accuracy", "coordinateUncertaintyInMeters")
        if column in raw
    )
    graded = raw["quality_grade"] != "casual" if "quality_grade" in raw else True
    assert counts["kept"] + counts.get("rare_species", 0) == ((accuracy.cast(float) < 120) & graded).sum()
    assert "jsd" in cli("study", "--labels-only", "--store", tmp_path).out


def test_a_website_export_keeps_secrets_and_rolls_taxa_up(build, tmp_path):
    changes = [
        {},
        {"id": 2, "scientific_name": "Quercus alba minor", "taxon_id": 5},
        {"id": 3, "public_positional_accuracy": 28_000, "private_latitude": 36.123456},
        {"id": 4, "public_positional_accuracy": None, "geoprivacy": "obscured"},
        {"id": 5, "latitude": None, "private_latitude": 36.123456},
        {"id": 6, "taxon_phylum_name": "Bryophyta", "taxon_id": 12},
    ]
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        archive.writestr("observations-1.csv", table(WEBSITE, changes, separator=";", decimal_comma=True))
        archive.writestr("README.txt", "")
    benchmark = build(tmp_path / "export.zip")
    assert funnel(benchmark) == {"no_coordinates": 1, "inaccurate": 2, "other_taxon": 1, "kept": 2}
    rows = benchmark.frame("SELECT observation_uuid, species_id, species, latitude FROM observations ORDER BY 1").rows()
    assert rows == [(f"inaturalist:{number}", 10, "Quercus alba", 36.5) for number in (1, 2)]


@pytest.mark.slow
def test_a_darwin_core_archive_is_matched_by_name_and_fetched_only_where_allowed(build, cli, tmp_path):
    changes = [
        {},
        {"gbifID": 2, "occurrenceID": "herbarium:2"},
        {"gbifID": 3, "occurrenceID": "herbarium:3", "occurrenceStatus": "ABSENT"},
        {"gbifID": 4, "occurrenceID": "herbarium:4", "eventDate": "2020-06"},
        {"gbifID": 5, "occurrenceID": "herbarium:5", "species": "Quercus ignota"},
    ]
    photo, sheet = (draw_flower(species, 0, 40, np.random.default_rng(0)) for species in (1, 2))
    with (
        serve(lambda request, _: request.reply(200, photo)) as bucket,
        serve(lambda request, _: request.reply(200, sheet)) as other,
    ):
        host = other.url.removeprefix("http://")
        media = [
            {"gbifID": 1, "identifier": "https://static.inaturalist.org/photos/55/original.JPG?1"},
            {"identifier": f"{other.url}/sheet.jpg"},
            {"identifier": f"http://{host}@127.0.0.1:{bucket.server_port}/disguised.jpg"},
        ]
        usual = {"gbifID": 2, "type": "StillImage", "license": "http://creativecommons.org/licenses/by-nc/4.0/"}
        with zipfile.ZipFile(tmp_path / "dwca.zip", "w") as archive:
            archive.writestr("occurrence.txt", table(GBIF, changes, separator="\t"))
            archive.writestr("multimedia.txt", table(usual, media, separator="\t"))
            archive.writestr("verbatim.txt", "")
        taxa = f"source.taxa={tmp_path}/dump/taxa.csv.gz"
        benchmark = build(tmp_path / "dwca.zip", taxa, "source.grade=needs_id", f"source.photos={bucket.url}")
        assert funnel(benchmark) == {"absent": 1, "no_date": 1, "unknown_taxon": 1, "kept": 2}
        rows = benchmark.frame("SELECT observation_uuid, taxon_id, labelled FROM observations ORDER BY 1").rows()
        assert rows == [("gbif:2", 10, False), ("inaturalist:77", 10, True)]
        assert benchmark.frame("SELECT gbif_id FROM observations ORDER BY 1")["gbif_id"].to_list() == [1, 2]
        assert benchmark.frame("SELECT DISTINCT license FROM photos").item() == "CC-BY-NC"

        assert "not_allowed" in cli("photos", "--store", tmp_path / "store").out
        assert (list(bucket.requests), list(other.requests)) == (["/photos/55/small.JPG"], [])
        cli("photos", "--store", tmp_path / "store", f'--set=photos.hosts=["{host}"]')
        assert (bucket.requests.total(), list(other.requests)) == (1, ["/sheet.jpg"])


@pytest.mark.parametrize(
    ("change", "dropped", "message"),
    [
        ({"observed_on": "3/4/20"}, [], "can be read in two ways. Set source.date_order"),
        ({}, ["quality_grade"], 'no column quality_grade, which a filter needs. Set source.grade = "research"'),
        ({}, ["positional_accuracy", "public_positional_accuracy"], "Set filters.keep_blank_accuracy = true"),
        ({}, ["taxon_phylum_name"], "cannot say what is in Tracheophyta. Set source.taxa"),
        ({}, ["latitude"], "no column is known as latitude"),
        ({"observed_on": "2015-06-01"}, [], "too_early: 1 (see filters.years)"),
    ],
)
def test_what_a_file_lacks_is_named(change, dropped, message, build, tmp_path):
    (tmp_path / "export.csv").write_text(pl.DataFrame([WEBSITE | change]).drop(dropped).write_csv())
    assert message in build(tmp_path / "export.csv", code=2)

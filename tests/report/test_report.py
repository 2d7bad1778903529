import csv
import re
import shutil
from html.parser import HTMLParser

import mlcroissant
import polars as pl
import pytest

import divshift

HOSTILE = ["<script>alert(1)</script>", "=1+1", r"$\input{x}$ 100% a_b"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def copy(store, tmp_path):
    ignored = shutil.ignore_patterns("cache", "reports")
    return shutil.copytree(store, tmp_path / "store", ignore=ignored)


def rewrite(folder, change):
    for path in folder.glob("*.parquet"):
        pl.read_parquet(path).with_columns(change).write_parquet(path)
    for checksum in folder.glob(".*.crc"):
        checksum.unlink()


@pytest.mark.slow
def test_the_page_is_whole_and_names_stay_text(cli, embedded, tmp_path):
    release = divshift.open(embedded).release
    rewrite(
        release.folder / "species", pl.lit(pl.Series(HOSTILE)).gather(pl.col("species_id") // 4 % 3).alias("species")
    )
    rewrite(release.folder / "photos", pl.lit("=1+1").alias("attribution"))
    cli("study", "sociopolitical", "--frozen", '--set=study.remedies=["joint"]', "--store", embedded)
    cli("report", "--store", embedded, "--recipe", "frozen", "--output", tmp_path / "report.html")
    page, tables = Page(tmp_path / "report.html"), embedded / "reports" / release.name / "tables"

    assert "script" not in page.tags
    assert all(address.startswith("data:") for address in page.addresses)
    assert all(name in page.text for name in HOSTILE)
    for part in ("synthetic", "The funnel", "The long tail", "Train by test", "Training curves", "bio_1", "Findings"):
        assert part in page.text
    assert "'=1+1" in {row["worst_group"] for row in csv.DictReader((tables / "worst-groups.csv").open())}
    assert r"\$\textbackslash{}input\{x\}\$ 100\% a\_b" in (tables / "worst-groups.tex").read_text()
    credits = pl.read_csv(release.folder / "credits.csv")
    assert credits["attribution"].to_list() == ["'=1+1"] * release.manifest["rows"]["photos"]

    query = """
        SELECT min(diff) FROM results WHERE bias = 'sociopolitical' AND metric = 'top1_obs'
            AND comparison = 'matched' AND remedy = 'none' AND recipe LIKE '%frozen%' AND significant
    """
    said = re.findall(r"The sociopolitical bias costs ([\d.]+) points", page.text)
    largest = divshift.open(embedded).frame(query).to_series().drop_nulls()
    assert list(map(float, said)) == pytest.approx((-100 * largest).to_list(), abs=0.05)


def test_a_release_with_no_results_has_a_report(cli, copy):
    cli("report", "--store", copy)
    assert "No bias has been measured" in Page(next(copy.glob("reports/*/report.html"))).text
    assert "no results for vit" in cli("report", "--store", copy, "--recipe", "vit", code=2).err


@pytest.mark.slow
def test_croissant_validates_and_loads(cli, copy):
    cli("report", "--store", copy)
    benchmark = divshift.open(copy)
    dataset = mlcroissant.Dataset(benchmark.release.folder / "croissant.json")
    assert dataset.metadata.issues.errors == dataset.metadata.issues.warnings == set()
    assert dataset.metadata.url == f"file://{benchmark.release.folder.path}"
    assert dataset.metadata.creators[0].name == "DivShift"
    assert "https://creativecommons.org/licenses/by-nc/4.0/" in dataset.metadata.license
    regions = pl.Series([row["observations/region"].decode() for row in dataset.records("observations")])
    assert regions.sort().to_list() == benchmark.frame("SELECT region FROM observations ORDER BY 1")["region"].to_list()
    assert "This data is synthetic" in (benchmark.release.folder / "README.md").read_text()

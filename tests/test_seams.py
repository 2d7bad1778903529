"""Runs the examples of docs/development.md, and the commands as Python functions."""

import os
import re
from pathlib import Path

import polars as pl
import pytest

import divshift
from divshift import commands
from divshift.cli.main import app
from divshift.stats.remedies.registry import REMEDIES
from divshift.udfs.layers import registry as layers
from divshift.udfs.sources import registry as sources
from tests.inputs import observation, write_inputs

DOCS = Path(__file__).parents[1] / "docs"


def example(name):
    """It is in no module that executors could import, so Spark sends them its code."""
    code = next(
        block
        for block in re.findall(r"```python\n(.*?)```", (DOCS / "development.md").read_text(), re.S)
        if f"class {name}" in block
    )
    exec(code, found := {"__name__": "example"})
    return found[name]


def test_a_new_source_and_a_new_layer_kind(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SOURCES", [example("JsonLines").find, *sources.SOURCES])
    monkeypatch.setattr(layers, "KINDS", [*layers.KINDS, example("FromPlace")])
    config = write_inputs(
        tmp_path, [observation(0)], config='layers.to_lab = { path = "lab.txt", kind = "from_place" }'
    )
    (tmp_path / "lab.txt").write_text("-121.5 36")
    header = {"id": 1, "scientific_name": "Quercus alba", "quality_grade": "research", "positional_accuracy": 5}
    pl.DataFrame([header | {"latitude": 36.5, "longitude": -121.5, "observed_on": "2020-06-01"}]).write_ndjson(
        tmp_path / "seen.jsonl"
    )
    before = dict(os.environ)
    release = commands.build(config, tmp_path / "store", [f"source.dump={tmp_path}/seen.jsonl", "filters.taxon=Life"])
    assert os.environ == before
    assert (release.layer_kinds["to_lab"], release.covariates) == ("from_place", ["hfi", "to_lab"])
    rows = commands.sql("SELECT species, to_lab FROM observations", tmp_path / "store").to_pylist()
    assert rows == [{"species": "Quercus alba", "to_lab": pytest.approx(55_481, abs=5)}]


def test_a_new_remedy_with_a_loss_by_group(embedded, monkeypatch):
    monkeypatch.setitem(REMEDIES, "worst_land_use", example("WorstLandUse")())
    measured = commands.study(embedded, ["spatial"], frozen=True, overrides=['study.remedies=["worst_land_use"]'])
    rows = measured.results.filter("headline", train="modified")
    assert rows["remedy"].to_list() == ["none", "worst_land_use"]
    assert rows["run"].n_unique() == 2
    assert rows["shifted"].min() > 0.5
    losses = divshift.open(embedded).frame("SELECT run, loss FROM epochs WHERE epoch = 1")
    plain, worst = (losses.filter(run=run)["loss"].item() for run in rows["run"])
    assert worst > plain
    assert measured.report.exists()
    assert "spatial bias" in measured.findings[0][0]


def test_every_command_is_a_documented_function():
    names = {
        (each.name or each.callback.__name__).replace("range", "species_range") for each in app.registered_commands
    }
    for name in names:
        assert getattr(commands, name).__doc__
        assert f"`{name}(" in (DOCS / "commands.md").read_text()

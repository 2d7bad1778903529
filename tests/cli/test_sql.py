import json
import subprocess
import sys

import polars as pl

import divshift


def test_formats_agree(cli, store, tmp_path):
    query = "SELECT species, observations FROM species ORDER BY 1"
    expected = divshift.open(store).frame(query)
    assert json.loads(cli("sql", query, "--store", store, "--format", "json").out) == expected.to_dicts()
    assert pl.read_csv(cli("sql", query, "--store", store, "--format", "csv").out.encode()).equals(expected)
    cli("sql", query, "--store", store, "--output", tmp_path / "rows.parquet")
    assert pl.read_parquet(tmp_path / "rows.parquet").equals(expected)
    cli("sql", query, "--store", store, "--format", "parquet", "--output", tmp_path / "rows")
    assert pl.read_parquet(tmp_path / "rows").equals(expected)
    assert expected["species"][0] in cli("sql", query, "--store", store).out


def test_formulas_stay_text_in_csv(cli, store):
    rows = cli("sql", "SELECT '=1+1' AS a, -2 AS b, '-3' AS c", "--store", store, "--format", "csv").out
    assert rows == "a,b,c\n'=1+1,-2,-3\n"


def test_mistakes_are_explained(cli, store, tmp_path):
    assert "The query failed" in cli("sql", "SELECT nothing FROM species", "--store", store, code=2).err
    assert "has no release" in cli("sql", "FROM species", "--store", tmp_path, code=2).err


def test_sql_loads_neither_spark_nor_torch(store):
    script = "import sys, divshift; divshift.open(sys.argv[1]).table('species')"
    script += "; print({'pyspark', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", script, store], text=True) == "set()\n"

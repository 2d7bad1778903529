"""Other programs read a store, and count what DuckDB counts."""

import json
import re
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import geopandas
import pytest

import divshift
from divshift import commands
from divshift.jobs.spark.jvm import java_home
from tests.inputs import SMALL_RECIPE
from tests.months import month_one, publish
from tests.servers import free_port, wait_for

TOOLS = Path(sys.prefix, "drills")
BY_REGION = "SELECT region, count(*) FROM observations GROUP BY 1 ORDER BY 1"
QUERIES = [
    BY_REGION,
    "SELECT name, split, count(*) FROM partitions GROUP BY 1, 2 ORDER BY 1, 2",
    "SELECT status, count(*) FROM photos JOIN downloads USING (photo_id) GROUP BY 1",
    "SELECT count(species_id), count(DISTINCT run) FROM predictions",
    "SELECT name, photos, round(bio_1, 6) FROM layer_nulls ORDER BY 1",
    "SELECT count(hfi), max(year(observed_on)), count(significant) FROM observations, results",
    "SELECT command, outcome, observations FROM jobs ORDER BY job",
]


def test_geopandas_opens_the_folder_and_each_file(store):
    benchmark = divshift.open(store)
    folder = Path(benchmark.release.table("observations").path)
    points = geopandas.read_parquet(folder)
    assert sorted(points.groupby("region", observed=True).size().items()) == benchmark.frame(BY_REGION).rows()
    assert (points.geometry.x == points.longitude).all()
    assert (points.geometry.y == points.latitude).all()
    assert points.crs.to_epsg() == geopandas.read_parquet(next(folder.glob("*/*.parquet"))).crs.to_epsg() == 4326


@contextmanager
def trino(tables, start, folder):
    """Gives a function that runs a query. `tables` are first made in a Hive metastore."""
    metastore, port = free_port(), free_port()
    (folder / "etc/catalog").mkdir(parents=True)
    (folder / "plugin").mkdir()
    home = next(TOOLS.glob("**/plugin/hive")).parents[1]
    (folder / "plugin/hive").symlink_to(home / "plugin/hive")
    (folder / "etc/catalog/hive.properties").write_text(
        f"connector.name=hive\nhive.metastore.uri=thrift://127.0.0.1:{metastore}\nhive.recursive-directories=true\n"
    )
    (folder / "etc/config.properties").write_text(
        f"node.environment=test\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1\nhttp-server.http.port={port}\n"
        f"discovery.uri=http://127.0.0.1:{port}\n"
    )

    def query(text):
        headers = {"X-Trino-User": "test", "X-Trino-Catalog": "hive", "X-Trino-Schema": "default"}
        rows, request = [], Request(f"http://127.0.0.1:{port}/v1/statement", text.encode(), headers)
        while request:
            with urlopen(request) as response:
                page = json.load(response)
            if "error" in page:
                raise OSError(f"{text}: {page['error']['message']}")
            rows += map(tuple, page.get("data", ()))
            request = page.get("nextUri") and Request(page["nextUri"], headers=headers)
        return rows

    java = [java_home() / "bin/java", "-Xmx3g", "-Djdk.attach.allowAttachSelf=true", "-Dconfig=etc/config.properties"]
    with ExitStack() as stack:
        for name, command in {
            "metastore": [sys.executable, Path(__file__).with_name("metastore.py"), metastore, *tables],
            "trino": [*java, "-cp", home / "lib/*", "io.trino.server.TrinoServer"],
        }.items():
            stack.enter_context(start(command, folder / f"{name}.log", cwd=folder))
        wait_for(lambda: socket.create_connection(("127.0.0.1", metastore)).close() or True)
        wait_for(lambda: query("SELECT count(*) FROM system.runtime.nodes"))
        yield query


@pytest.mark.drill
def test_every_engine_counts_the_same_before_and_after_a_publication(world, spark, start, tmp_path):
    if not (ogrinfo := shutil.which(TOOLS / "bin/ogrinfo")):
        pytest.skip("Trino and GDAL are not installed; see docs/development.md")
    store, dumps = (
        tmp_path / "store",
        publish(month_one(world.parent / "dump", tmp_path / "one"), tmp_path / "dumps", 20261027),
    )
    settings = [dumps.removeprefix("--set="), *SMALL_RECIPE]
    commands.refresh(world, store, settings)
    commands.train("XX-03", store, frozen=True)
    session, printed = spark.newSession(), commands.definitions(store, "trino")
    for statement in commands.definitions(store, "spark"):
        session.sql(statement.replace("VIEW", "TEMPORARY VIEW", 1))

    def assert_all_agree():
        benchmark = divshift.open(store)
        for query in (*QUERIES, *(f"SELECT count(*) FROM {table}" for table in benchmark.tables)):
            assert in_trino(query) == benchmark.frame(query).rows() == list(map(tuple, session.sql(query).collect())), (
                query
            )
        for table in benchmark.tables:
            assert len(in_trino(f"SELECT * FROM {table} LIMIT 1")) == min(benchmark.table(table).num_rows, 1)
        folder, rows = benchmark.release.table("observations").path, benchmark.manifest["rows"]["observations"]
        summary = subprocess.check_output(
            [ogrinfo, "-al", "-so", f"PARQUET:{folder}"], text=True, env={"PROJ_DATA": str(TOOLS / "share/proj")}
        )
        assert int(re.search(r"Feature Count: (\d+)", summary)[1]) == len(geopandas.read_parquet(folder)) == rows
        assert 'ID["EPSG",4326]' in summary
        return rows

    with trino([each for each in printed if "EXTERNAL" in each], start, tmp_path / "trino") as in_trino:
        for view in (each for each in printed if "EXTERNAL" not in each):
            in_trino(view)
        before = assert_all_agree()
        publish(world.parent / "dump", tmp_path / "dumps", 20261127)
        commands.refresh(world, store, settings)
        assert assert_all_agree() > before
        commands.rollback(store)
        assert assert_all_agree() == before

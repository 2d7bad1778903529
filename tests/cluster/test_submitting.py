"""Jobs under spark-submit, with what a cluster puts around them."""

import os
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import divshift
from divshift.jobs.spark import jvm
from tests.inputs import assert_same_tables, observation, write_inputs
from tests.servers import free_port, serve, wait_for

PROGRAMS, JOBS = Path(sys.executable).parent, Path(divshift.__file__).parent / "jobs"
QUIET = ["--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false"]
YARN_NEEDS = [
    "javax.xml.bind:jaxb-api:2.2.11",
    *(f"org.bouncycastle:bc{part}-jdk18on:1.78.1" for part in ("prov", "pkix", "util")),
]
YARN_ADDRESSES = (
    *(f"resourcemanager.{part}address" for part in ("", "scheduler.", "resource-tracker.", "admin.", "webapp.")),
    *(f"nodemanager.{part}address" for part in ("", "localizer.", "webapp.")),
)


@pytest.mark.slow
def test_a_profile_reaches_s3_and_a_clusters_sedona_sends_no_ping(s3, tmp_path):
    environment = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "AWS_PROFILE": "tests"}
    key, secret = environment.pop("AWS_ACCESS_KEY_ID"), environment.pop("AWS_SECRET_ACCESS_KEY")
    (profile := tmp_path / "profile").write_text(f"[tests]\naws_access_key_id={key}\naws_secret_access_key={secret}\n")
    environment |= {"AWS_SHARED_CREDENTIALS_FILE": str(profile), "SCARF_NO_ANALYTICS": "", "DO_NOT_TRACK": ""}
    with serve(lambda request, _: request.reply(403)) as proxy:
        # A ping would get no further than this.
        options = ["--driver-java-options", f"-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort={proxy.server_port}"]
        options += ["--jars", ",".join(map(str, jvm.sedona_jars() + jvm.s3_jars()))]
        options += ["--conf", "spark.sql.extensions=org.apache.sedona.sql.SedonaSqlExtensions"]
        job = [JOBS / "build.py", write_inputs(tmp_path, [observation(1)]), "--store", "s3://bucket/profile"]
        subprocess.run([PROGRAMS / "spark-submit", *QUIET, *options, *job], env=environment, cwd=tmp_path, check=True)
    assert divshift.open("s3://bucket/profile").table("partitions").num_rows > 0
    assert not proxy.requests


@pytest.mark.drill
def test_the_printed_line_runs_on_yarn(world, store, cli, start, tmp_path):
    hadoop = next(jvm.spark_home().glob("jars/hadoop-client-api-*.jar")).stem.rpartition("-")[2]
    jars = ":".join(map(str, jvm.fetch_jars([f"org.apache.hadoop:hadoop-client-minicluster:{hadoop}", *YARN_NEEDS])))
    settings = {name: f"127.0.0.1:{free_port()}" for name in YARN_ADDRESSES} | {
        "nodemanager.hostname": "127.0.0.1",
        "resourcemanager.scheduler.class": "org.apache.hadoop.yarn.server.resourcemanager.scheduler.fifo.FifoScheduler",
        "nodemanager.resource.memory-mb": 20_000,
        "nodemanager.resource.cpu-vcores": 10,
        "nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage": 100,
        "nodemanager.vmem-check-enabled": "false",
        "nodemanager.env-whitelist": "JAVA_HOME,PATH,SPARK_LOCAL_IP",
        "nodemanager.local-dirs": tmp_path / "local",
        "nodemanager.log-dirs": tmp_path / "logs",
    }
    (conf := tmp_path / "conf").mkdir()
    listed = "".join(
        f"<property><name>yarn.{name}</name><value>{each}</value></property>" for name, each in settings.items()
    )
    (conf / "yarn-site.xml").write_text(f"<configuration>{listed}</configuration>")
    # Its containers have a bare Python, with neither DivShift nor its libraries.
    bare = {"JAVA_HOME": str(jvm.java_home()), "PATH": f"{Path(sys.executable).resolve().parent}:/usr/bin:/bin"}
    java = [jvm.java_home() / "bin/java", "--add-opens=java.base/java.lang=ALL-UNNAMED"]
    java += [
        f"-Dlog4j2.configurationFile={JOBS.parent}/conf/log4j2.properties",
        "-cp",
        f"{conf}:{jars}:{jvm.spark_home()}/jars/*",
    ]

    with ExitStack() as stack:
        daemons = []
        for daemon in ("resourcemanager.ResourceManager", "nodemanager.NodeManager"):
            command = [*java, f"org.apache.hadoop.yarn.server.{daemon}"]
            daemons.append(
                stack.enter_context(
                    start(command, tmp_path / f"{daemon}.log", env=bare | {"SPARK_LOCAL_IP": "127.0.0.1"}, cwd=tmp_path)
                )
            )
        wait_for(lambda: any((tmp_path / "local").iterdir()))
        line = cli("submit", "yarn", "--executors=2", "--", "refresh", world, "--store", tmp_path / "store").out
        program, *arguments = shlex.split(line)
        environment = os.environ | {"PATH": f"{PROGRAMS}:{os.environ['PATH']}", "HADOOP_CONF_DIR": str(conf)}
        command = [PROGRAMS / program, *QUIET, "--conf", f"spark.yarn.stagingDir={tmp_path}", *arguments]
        with start(command, tmp_path / "driver.log", env=environment, cwd=tmp_path) as driver:
            wait_for(lambda: any(each.poll() is not None for each in (driver, *daemons)), 600)
            assert driver.poll() == 0, (tmp_path / "driver.log").read_text()[-4000:]
    launches = "".join(path.read_text() for path in tmp_path.glob("logs/*/*/launch_container.sh"))
    assert launches.count("--cores 4") == 2
    assert_same_tables(store, tmp_path / "store")
    assert divshift.open(tmp_path / "store").frame("SELECT DISTINCT status FROM downloads").item() == "ok"

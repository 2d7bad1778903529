import os
import shutil
import subprocess
from pathlib import Path

import pytest

from divshift import InputError
from divshift.commands import warm_up
from divshift.jobs.spark import jvm

ROOT = Path(__file__).parents[2]


def write_script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """Where `setup` would keep its classes, in an install that has only the Spark side."""
    path = tmp_path / "classes/recorded.jsa"
    monkeypatch.setattr(jvm, "class_archive", lambda *_: path)
    monkeypatch.setattr(warm_up, "find_spec", lambda name: name == "rasterio")
    return path


def test_a_java_with_no_base_archive_goes_without(archive, cli, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", f"-XX:SharedArchiveFile={tmp_path}/absent.jsa")
    assert "cannot record its classes" in cli("setup").err
    assert not archive.parent.exists()


def test_a_recording_that_fails_is_no_error(archive, cli):
    archive.parent.write_text("A file is in the folder's way.")
    assert "Spark will start a few seconds slower" in cli("setup").err


def test_a_java_that_does_not_start_is_quoted(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:+NoSuchOption")
    with pytest.raises(InputError, match=r"java does not start: .*Unrecognized VM option"):
        jvm.java_home()


def test_a_java_that_is_short_of_memory_is_not_installed_again(monkeypatch):
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Xmx1000000g")
    assert jvm.has_java()


@pytest.mark.parametrize(("setup_status", "output"), [(0, "ran\n"), (2, "ran\n"), (130, "")])
def test_only_ctrl_c_in_setup_stops_run(setup_status, output, tmp_path):
    for entry in ROOT.glob("[a-z]*"):
        (tmp_path / entry.name).touch()
    shutil.copy(ROOT / "run", tmp_path)
    programs = tmp_path / ".venv/bin"
    write_script(programs / "uv", "exit 0")
    write_script(programs / "python", "exit 0")
    write_script(programs / "divshift", f"exit {setup_status}")
    environment = os.environ | {"PATH": f"{programs}:{os.environ['PATH']}"}
    finished = subprocess.run([tmp_path / "run", "echo", "ran"], env=environment, capture_output=True, text=True)
    assert finished.stdout == output
    assert ("./run divshift setup" in finished.stderr) == (setup_status == 2)

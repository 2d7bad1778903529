"""Fetches the public layers into a folder, and writes a config that uses those that are there."""

import filecmp
import json
import os
import shutil
import zipfile
from pathlib import Path
from typing import Any

from divshift import progress
from divshift.errors import InputError, Problems, first_line
from divshift.io import files
from divshift.io.download import download

Entry = dict[str, Any]

HEADING = "# Written by `divshift layers`. To change it, extend it from a config of your own."
# A download resumes, so its folder has a fixed name, which is no user's.
SCRATCH = ".divshift-download"


def fetch_layers(catalogue: dict[str, Entry], folder: Path) -> tuple[Path, list[str]]:
    """Fetch the layers. Returns the config, and what to do for each layer that has to be fetched by hand."""
    config = folder / "layers.toml"
    if config.is_file() and not config.read_bytes().startswith(HEADING.encode()):
        raise InputError(f"{config}: `divshift layers` did not write this file. Move it, or name another folder.")
    problems = Problems()
    by_hand = []
    lines = [HEADING, 'extends = "nawc-open"']
    for name, entry in catalogue.items():
        home = folder / name
        with problems:
            if "by_hand" not in entry and not (home / ".complete").exists():
                _fetch(entry, home)
            if found := next(home.rglob(entry["path"]), None):
                path = os.path.relpath(found.with_name(entry["path"]), folder)
                for section, keys in entry["config"].items():
                    lines += ["", f"[{section}]  # {entry['credit']}"]
                    lines += [f"{key} = {json.dumps(value)}" for key, value in ({"path": path} | keys).items()]
            elif "by_hand" in entry:
                by_hand.append(f"{name}: {entry['by_hand']}, save it as {home / entry['path']}, and run this again.")
            else:
                raise InputError(f"{home}: the download holds no {entry['path']}. Give the right file that name.")
    files.write_bytes(files.locate(config), "\n".join([*lines, ""]).encode())
    problems.raise_any()
    return config, by_hand


def _fetch(entry: Entry, home: Path) -> None:
    scratch = home / SCRATCH
    by_hand = home / "download.zip"
    archive = by_hand if by_hand.exists() else scratch / by_hand.name
    if not archive.exists():
        download(entry.get("url") or _on_figshare(scratch, by_hand, **entry["figshare"]), archive)
    try:
        with progress.step(f"Unpacking {home.name}", minor=True), zipfile.ZipFile(archive) as packed:
            packed.extractall(scratch / "unpacked")
    except zipfile.BadZipFile as error:
        shutil.rmtree(scratch, ignore_errors=True)
        fix = "Remove it, and run this again." if archive == by_hand else "Run this again."
        raise InputError(f"{archive}: the download was damaged ({first_line(error)}). {fix}") from None
    _move_in(scratch / "unpacked", home)
    (home / ".complete").touch()
    shutil.rmtree(scratch)


def _move_in(unpacked: Path, home: Path) -> None:
    """A file that is there already stays, and must have the same bytes."""
    moves = {path: home / path.relative_to(unpacked) for path in unpacked.rglob("*") if path.is_file()}
    for path, target in moves.items():
        if target.exists() and not filecmp.cmp(path, target, shallow=False):
            raise InputError(f"{target}: the download has another file of this name. Move yours, and run this again.")
    for path, target in moves.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        if not target.exists():
            path.replace(target)


def _on_figshare(scratch: Path, by_hand: Path, listing: str, name: str) -> str:
    download(listing, scratch / "listing.json")
    for file in json.loads((scratch / "listing.json").read_bytes()):
        if file["name"] == name and file["download_url"].startswith(("https://", "http://")):
            return file["download_url"]
    raise InputError(f"{listing}: it lists no {name}. Download it by hand, and save it as {by_hand}.")

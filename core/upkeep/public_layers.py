"""Fetches the public layers into a folder, and writes a config that uses those that are there."""

import json
import os
import zipfile
from pathlib import Path
from typing import Any

from divshift import progress
from divshift.errors import InputError, Problems, first_line
from divshift.io import files
from divshift.io.download import download

Entry = dict[str, Any]


def fetch_layers(catalogue: dict[str, Entry], folder: Path) -> tuple[Path, list[str]]:
    """Returns the config, and what to do for each layer that has to be fetched by hand."""
    problems, by_hand = Problems(), []
    lines = [
        "# Written by `divshift layers`. To change it, extend it from a config of your own.",
        'extends = "nawc-open"',
    ]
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
    files.write_bytes(files.locate(folder / "layers.toml"), "\n".join([*lines, ""]).encode())
    problems.raise_any()
    return folder / "layers.toml", by_hand


def _fetch(entry: Entry, home: Path) -> None:
    archive = home / "download.zip"
    if not archive.exists():
        download(entry.get("url") or _on_figshare(home, **entry["figshare"]), archive)
    try:
        with progress.step(f"Unpacking {home.name}", minor=True), zipfile.ZipFile(archive) as packed:
            packed.extractall(home)
    except zipfile.BadZipFile as error:
        archive.unlink()
        raise InputError(f"{archive}: the download was damaged ({first_line(error)}). Run this again.") from None
    (home / ".complete").touch()
    archive.unlink()


def _on_figshare(home: Path, listing: str, name: str) -> str:
    download(listing, home / "listing.json")
    for file in json.loads((home / "listing.json").read_bytes()):
        if file["name"] == name and file["download_url"].startswith(("https://", "http://")):
            return file["download_url"]
    raise InputError(f"{listing}: it lists no {name}. Download it by hand, and save it as {home / 'download.zip'}.")

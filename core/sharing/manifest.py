"""The manifest of a shared release. It has none of the paths, projections and rules that could place its records."""

from pathlib import PurePosixPath
from typing import Any

from divshift.config import STUDY_AREA, YEAR
from divshift.config_file import Toml, read_preset
from divshift.errors import InputError
from divshift.io import files
from divshift.sharing.disclosure import Disclosure, words_of
from divshift.store import Draft, Release, own_files

WITHHELD = "NULL /* withheld */"
NOT_SHARED = ("tables_of", "observations_key")


def shared_manifest(release: Release, disclosure: Disclosure, draft: Draft) -> dict[str, Any]:
    manifest = {key: value for key, value in release.manifest.items() if key not in NOT_SHARED}
    layers = {name: nulls for name, nulls in manifest["layers"].items() if name in disclosure.columns}
    partitions = {name: size for name, size in manifest["partitions"].items() if name not in disclosure.left_out}
    if not partitions:
        raise InputError(f"{release.folder}: each of its partitions would place its records. Lower --grain-km.")
    return manifest | {
        "shared": {"created": manifest["created"], "partitions_left_out": len(disclosure.left_out)},
        "config": _config(release, disclosure, set(partitions)),
        "inputs": {},
        "rows": {table: own_files.count_rows(draft.table(table)) for table in (*manifest["rows"], "revisits")},
        "partitions": partitions,
        "layers": layers,
        "layer_kinds": {name: release.layer_kinds[name] for name in layers},
    }


def _config(release: Release, disclosure: Disclosure, partitions: set[str]) -> Toml:
    config = _without_files(release.manifest["config"])
    source = release.manifest["config"]["source"]
    if release.is_open_data:  # Its name says which month it is.
        config["source"]["dump"] = PurePosixPath(source["dump"]).name
    if files.is_local(files.locate(source["photos"])):
        config["source"]["photos"] = read_preset("nawc")["source"]["photos"]
    if "region" in disclosure.hidden:
        config["regions"] |= {"field": None, "keep": [STUDY_AREA]}
    config["partitions"] = _rules(release, disclosure)
    biases = {}
    for name, bias in config["biases"].items():
        pairs = [pair for pair in bias["pairs"] if partitions.issuperset(pair)]
        if pairs:
            biases[name] = bias | {"pairs": pairs}
    config["biases"] = biases
    return config


def _rules(release: Release, disclosure: Disclosure) -> Toml:
    """A rule's text may hold coordinates or the name of a site. A layer's threshold, such as hfi <= 1, is kept."""
    telling = disclosure.hidden - {name.lower() for name in release.manifest["layers"]}
    rules = {}
    for name, rule in release.config().partitions.items():
        if words_of(rule) & telling:
            rule = rule.model_copy(update={"where": WITHHELD, "each": rule.each and WITHHELD})
        if name not in disclosure.left_out:
            rules[name] = rule.model_dump(mode="json")
    return rules


def _without_files(table: Toml) -> Toml:
    """A file is often named after its site, and a local projection is centred on it."""

    def cut(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _without_files(value)
        if key in ("crs", "table", "portal", "hemispheres") and isinstance(value, str):
            return None
        if key in ("dump", "taxa", "path", "folder") and isinstance(value, str):
            # A * must stay, since it pairs with one in the layer's name.
            return "withheld" + "".join(mark for mark in ("*", YEAR) if mark in value)
        return value

    return {key: cut(key, value) for key, value in table.items()}

"""The command that writes a small store for a colleague."""

from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

import polars as pl
from upath import UPath

import divshift
from divshift.config import Config
from divshift.config_file import read_preset
from divshift.errors import InputError
from divshift.io import files
from divshift.io.files import Place
from divshift.photos.checksums import read_checksums
from divshift.query.database import Database
from divshift.query.partitions import Partitions, check_columns, statuses_of
from divshift.report.card import write_card, write_credits
from divshift.stats.twins import revisit_pairs
from divshift.store import Draft, Release, Store
from divshift.store.jobs import job
from divshift.store.publishing import make_current

# All else is left out, since a layer's values or a source's own columns can give a place away.
KEPT = ["observation_uuid", "observer_id", "observed_on", "year", "weekday", "quality_grade", "taxon_id", "species_id"]
KEPT += ["species", "labelled", "observer_observations", "outing", "split", "gbif_dataset_key"]
PLACE = ["latitude", "longitude"]
AS_THEY_ARE = ("species", "partitions", "unlabelled", "funnel")


def share(folder: Place, store: Place, groups: Sequence[str] = (), release: str | None = None) -> Release:
    """Write a store of one release with its results, and with no coordinates and no photos. Returns that release."""
    target = Store(folder)
    if target.root.is_file() or (target.root.exists() and any(target.root.iterdir())):
        raise InputError(f"{target.root}: there already is something there. Name a new or empty folder.")
    target.check_writable()
    with job(Store(store), "share") as this:
        database = divshift.open(store, release)
        this.note(source := database.release)
        if source.is_shared:
            raise InputError(f"{store}: this store was made by `divshift share`. Pass it on as it is.")
        config, draft = source.config(), Draft(target, source.name)
        columns = _group_columns(database, config, groups)
        try:
            _write_tables(database, config, columns, draft)
            shared = target.publish(draft, _manifest(source, columns, files.count_rows(draft.table("revisits"))))
            write_credits(write_card(make_current(shared, target.pointer())))
            files.remove(target.pointer_copy.parent)  # Its lists name this machine's paths.
        except BaseException:
            files.remove(target.root)
            raise
    return shared


def _group_columns(database: Database, config: Config, asked: Sequence[str]) -> list[str]:
    check_columns(database, asked, "--group")
    layers = [
        name
        for name in (config.study.land_use_layer, config.study.ecoregion_layer)
        if name in database.manifest["layers"]
    ]
    columns = [*config.events, *layers, *config.study.group_by, *asked]
    if placing := [name for name in columns if name in PLACE]:
        raise InputError(f"A shared store has no coordinates, so it cannot group by {placing[0]}. Leave that out.")
    return columns


def _write_tables(database: Database, config: Config, groups: list[str], draft: Draft) -> None:
    release, size = database.release, config.photos.size

    def without_places(rows: pl.DataFrame) -> pl.DataFrame:
        kept = rows.select(name for name in rows.columns if name in (*KEPT, *groups))
        return kept.with_columns(pl.lit(None, pl.Float64).alias(name) for name in PLACE)

    known = database.frame(statuses_of(database, size, needs_photos=True)).rename({"status": "shared_status"})
    known = known.join(read_checksums(release.store, size).unique("photo_id"), on="photo_id", how="left")
    _copy(release.table("observations"), draft.table("observations"), without_places)
    _copy(release.table("photos"), draft.table("photos"), lambda rows: rows.join(known, on="photo_id", how="left"))
    # A malformed row's text may hold its place.
    _copy(release.table("malformed"), draft.table("malformed"), pl.DataFrame.clear)
    for table in AS_THEY_ARE:
        _copy(release.table(table), draft.table(table))
    pairs = revisit_pairs(Partitions(database, config).labelled, config.study.twin_m)
    files.write_parquet(draft.table("revisits") / "revisits.parquet", pairs)
    for table in ("results", "group_results"):
        _copy(release.rows_in(table), draft.store.tables[table].folder / release.name)
    _copy(release.ranks, draft.store.ranks / release.name)


def _copy(source: UPath, target: UPath, change: Callable[[pl.DataFrame], pl.DataFrame] = lambda rows: rows) -> None:
    for path in files.parquet_files(source):
        files.write_parquet(target / files.below(source, path), change(files.read_parquet(path)), synced=False)


def _manifest(release: Release, groups: list[str], revisits: int) -> dict[str, Any]:
    """The paths of the machine that built it are cut to their names."""
    manifest, config = release.manifest, _without_folders(release.manifest["config"])
    source = manifest["config"]["source"]["photos"]
    config["source"]["photos"] = (
        read_preset("nawc")["source"]["photos"] if files.is_local(files.locate(source)) else source
    )
    layers = {name: nulls for name, nulls in manifest["layers"].items() if name in groups}
    return {key: value for key, value in manifest.items() if key not in ("tables_of", "observations_key")} | {
        "shared": {"created": manifest["created"]},
        "config": config,
        "inputs": {},
        "rows": manifest["rows"] | {"malformed": 0, "revisits": revisits},
        "layers": layers,
        "layer_kinds": {name: release.layer_kinds[name] for name in layers},
    }


def _without_folders(table: dict[str, Any]) -> dict[str, Any]:
    def cut(key: str, value: Any) -> Any:
        if key in ("dump", "taxa", "path", "folder") and isinstance(value, str):
            # A * must stay, since it pairs with one in the layer's name.
            return "*" if "*" in str(PurePosixPath(value).parent) else PurePosixPath(value).name
        return _without_folders(value) if isinstance(value, dict) else value

    return {key: cut(key, value) for key, value in table.items()}

"""The command that writes a small store for a colleague."""

from collections.abc import Callable, Sequence
from functools import partial

import polars as pl
from upath import UPath

import divshift
from divshift import progress
from divshift.config import STUDY_AREA, Config
from divshift.earth.space import COORDINATES
from divshift.errors import InputError, some
from divshift.io import files
from divshift.io.files import Place
from divshift.photos.checksums import read_checksums
from divshift.query.database import Database
from divshift.query.partitions import Partitions, statuses_of
from divshift.report.card import write_card, write_credits
from divshift.sharing.aliases import Aliases
from divshift.sharing.disclosure import GRAIN_KM, Disclosure
from divshift.sharing.manifest import shared_manifest
from divshift.stats.twins import revisit_pairs
from divshift.store import Draft, Release, Store, own_files
from divshift.store.jobs import job
from divshift.store.publishing import make_current
from divshift.store.schemas import PARTITIONS, UNLABELLED

Change = Callable[[pl.DataFrame], pl.DataFrame]


def share(
    folder: Place, store: Place, groups: Sequence[str] = (), release: str | None = None, grain_km: float = GRAIN_KM
) -> Release:
    """Write a store of one release with its results and no photos, which places no record within `grain_km`."""
    target = Store(folder)
    files.check_vacant(target.root)
    target.check_writable()
    with job(Store(store), "share") as this:
        database = divshift.open(store, release)
        source = database.release
        this.note(source)
        if source.is_shared:
            raise InputError(f"{store}: this store was made by `divshift share`. Pass it on as it is.")
        config = source.config()
        disclosure = Disclosure.of(database, config, groups, grain_km)
        aliases = Aliases.of(database, config.photos)
        draft = Draft(target, source.name)
        try:
            _write_tables(database, config, disclosure, aliases, draft)
            _write_results(source, disclosure, aliases, target)
            shared = target.publish(draft, shared_manifest(source, disclosure, draft))
            write_credits(write_card(make_current(shared, target.pointer())))
            own_files.remove(target.pointer_copy.parent)  # Its lists name this machine's paths.
        except BaseException:
            for path in target.root.glob("*"):
                own_files.remove(path)
            raise
        if "region" in disclosure.hidden:
            progress.say(f"The regions are not named, since one of them is under {grain_km:g} km across.")
        if disclosure.left_out:
            names = some(sorted(disclosure.left_out))
            progress.say(f"Left out, since they would place records within {grain_km:g} km (--grain-km): {names}.")
    return shared


def _write_tables(database: Database, config: Config, disclosure: Disclosure, aliases: Aliases, draft: Draft) -> None:
    release = database.release
    size = config.photos.size

    def write(table: str, folder: str, parts: list[UPath], change: Change = lambda rows: rows) -> None:
        """The rows are put in order of their ids, since a build leaves them in order of latitude."""
        rows = aliases.apply(pl.concat(change(files.read_parquet(path)) for path in parts))
        ids = [name for name in ("observation_uuid", "photo_id") if name in rows.columns]
        files.write_parquet(
            draft.table(table) / folder / "part-0.parquet", rows.sort(ids or rows.columns), synced=False
        )

    def without_places(rows: pl.DataFrame) -> pl.DataFrame:
        kept = rows.select(name for name in rows.columns if name in disclosure.columns)
        return kept.with_columns(pl.lit(None, pl.Float64).alias(name) for name in COORDINATES)

    by_region = release.tables["observations"].files_by_value()
    if "region" in disclosure.hidden:
        by_region = {STUDY_AREA: own_files.parquet_files(release.table("observations"))}
    for region, parts in by_region.items():
        folder = parts[0].parent.name if "region" in disclosure.columns else f"region={region}"
        write("observations", folder, parts, without_places)

    for table, schema in {"partitions": PARTITIONS, "unlabelled": UNLABELLED}.items():
        if table in release.tables:
            for name, parts in release.tables[table].files_by_value().items():
                if name not in disclosure.left_out:
                    write(table, parts[0].parent.name, parts)
            if not own_files.parquet_files(draft.table(table)):
                files.write_parquet(draft.table(table) / "name=none" / "schema.parquet", pl.DataFrame(schema=schema))

    known = database.frame(statuses_of(database, size, needs_photos=True)).rename({"status": "shared_status"})
    known = known.join(read_checksums(release.store, size).unique("photo_id"), on="photo_id", how="left")
    changes: dict[str, Change] = {
        "photos": partial(pl.DataFrame.join, other=known, on="photo_id", how="left"),
        "malformed": pl.DataFrame.clear,  # A malformed row's text may hold its place.
        "species": lambda rows: rows,
        "funnel": lambda rows: rows,
    }
    for table, change in changes.items():
        write(table, "", own_files.parquet_files(release.table(table)), change)
    pairs = aliases.apply(revisit_pairs(Partitions(database, config).labelled, config.study.twin_m))
    files.write_parquet(draft.table("revisits") / "revisits.parquet", pairs.sort(pl.all()))


def _write_results(release: Release, disclosure: Disclosure, aliases: Aliases, target: Store) -> None:
    """Results go if their partitions do, or if they list the values of another layer than the release's own two."""
    of_left_out = pl.any_horizontal(pl.col("train", "test").is_in(sorted(disclosure.left_out)))
    for path in own_files.parquet_files(release.rows_in("results")):
        results = files.read_parquet(path)
        of_another_layer = pl.col("recipe").str.contains(r"study\.\w+_layer")
        if results.select((of_left_out | of_another_layer).any()).item():
            continue
        files.write_parquet(target.tables["results"].folder / release.name / path.name, results)
        groups = release.rows_in("group_results") / path.name
        if groups.exists():
            files.write_bytes(target.tables["group_results"].folder / release.name / path.name, groups.read_bytes())
        ranks = release.ranks / path.name
        if ranks.exists():
            rows = aliases.apply(files.read_parquet(ranks)).sort("is_shifted", "photo_id")
            files.write_parquet(target.ranks / release.name / path.name, rows)

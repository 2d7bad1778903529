"""Finds a release whose work a build need not do again."""

from typing import Any

from divshift import progress
from divshift.config import Config
from divshift.jobs.building.manifest import Facts
from divshift.store import Draft, Release, Store, own_files

OBSERVATION_TABLES = ("observations", "photos", "species", "funnel", "malformed", "outline")


def reused_release(store: Store, config: Config, origin: dict[str, Any]) -> Release | None:
    """This very release, or a new one with the tables of another that differs only in the rest of its config."""
    if same := store.find(key=origin["key"]):
        progress.say("Nothing has changed since this release was built")
        return same
    if not (earlier := store.find(tables_key=origin["tables_key"])):
        return None
    with store.draft() as draft, progress.step(f"Copying the tables of release {earlier.name}"):
        for table in (*OBSERVATION_TABLES, "partitions", "unlabelled"):
            own_files.copy_table(earlier.table(table), draft.table(table))
        own = {"config": config.model_dump(mode="json"), "tables_of": earlier.shards.name}
        return store.publish(draft, earlier.manifest | origin | own)


def copy_observations(earlier: Release, draft: Draft) -> Facts:
    with progress.step(f"Copying the observations of release {earlier.name}"):
        for table in OBSERVATION_TABLES:
            own_files.copy_table(earlier.table(table), draft.table(table))
    return Facts.of(earlier)

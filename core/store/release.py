"""A release, the draft that it is built in, and where the things that belong to it are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal
from urllib.parse import unquote

from upath import UPath

from divshift.errors import InputError
from divshift.identity import digest
from divshift.store import own_files
from divshift.store.audits import AUDIT_TABLES, Audit, Audits

if TYPE_CHECKING:
    from divshift.config import Config
    from divshift.store.store import Store

DOCUMENTS = {
    "card": "README.md",
    "croissant": "croissant.json",
    "credits": "credits.csv",
    "differences": "differences.csv",
}
PARTITIONED_BY = {"observations": "region", "partitions": "name", "unlabelled": "name", "background": "region"}


@dataclass(frozen=True)
class StoredTable:
    folder: UPath
    partitioned_by: str | None = None
    shared: bool = False  # By all the releases of a store.
    # Its files may be of several formats. It then has today's columns, which are null where a file lacks them.
    evolved: bool = False
    audited: bool = False  # It is of the release's latest audit.

    def files_by_value(self) -> dict[str, list[UPath]]:
        """List the files of a partitioned table, by the value that their folder's name holds."""
        found = defaultdict(list)
        for path in own_files.parquet_files(self.folder):
            found[unquote(path.parent.name.partition("=")[2])].append(path)
        return found


@dataclass(frozen=True)
class Draft:
    """The folder of a release, before it has a manifest."""

    store: Store
    name: str

    @property
    def folder(self) -> UPath:
        return self.store.releases_folder / self.name

    @property
    def work(self) -> UPath:
        """This folder holds what one stage of the build hands to the next."""
        return self.folder / "work"

    def table(self, name: str) -> UPath:
        return self.folder / name


@dataclass(frozen=True)
class Release(Draft):
    """The tables built from one dump and one config. They never change."""

    manifest: dict[str, Any]  # It is as it was written, in whichever format.
    tables_key: str  # Releases with the same tables have the same one.
    layer_kinds: dict[str, str]  # By column.

    @property
    def tables(self) -> dict[str, StoredTable]:
        own = ["observations", "partitions", "photos", "species", "funnel", "malformed"]
        own += [name for name in ("unlabelled", "revisits") if name in self.manifest["rows"]]
        tables = {name: StoredTable(self.table(name), PARTITIONED_BY.get(name)) for name in own}
        if self.audit:
            folder = self.audit.folder
            tables |= {
                name: StoredTable(folder / name, PARTITIONED_BY.get(name), audited=True) for name in AUDIT_TABLES
            }
        return tables | self._shared

    @property
    def audits(self) -> Audits:
        return Audits(self.store.audits / self.name)

    @cached_property
    def audit(self) -> Audit | None:
        """This is the latest audit, as it was when this was first asked."""
        return self.audits.latest()

    @cached_property
    def _shared(self) -> dict[str, StoredTable]:
        return self.store.shared_tables()

    def rows_in(self, table: str) -> UPath:
        """Give this release's folder in `results`, `group_results` or `ranges`."""
        return self.store.tables[table].folder / self.name

    def document(self, kind: str) -> UPath:
        return self.folder / DOCUMENTS[kind]

    @property
    def report(self) -> UPath:
        return self.store.reports / self.name

    @property
    def shards(self) -> UPath:
        """Releases with the same tables share the shards of the first."""
        return self.store.shards / self.manifest.get("tables_of", self.name)

    @property
    def dump(self) -> str:
        return self.manifest["config"]["source"]["dump"]

    @property
    def dump_key(self) -> str:
        """This digest names the dump's contents, wherever it lies."""
        inputs = self.manifest["inputs"].items()
        of_the_dump = sorted(str(contents) for path, contents in inputs if f"{path}/".startswith(f"{self.dump}/"))
        return digest(of_the_dump or self.dump)

    @property
    def is_open_data(self) -> bool:
        """Only a dump of iNaturalist Open Data has a table of taxa among its rows."""
        return bool(self.manifest["input_rows"].get("taxa"))

    @property
    def is_shared(self) -> bool:
        """Tell whether `divshift share` made it, so that it has no coordinates."""
        return "shared" in self.manifest

    def require_places(self, work: str) -> None:
        if self.is_shared:
            raise InputError(
                f"{self.store.root}: a shared store has no coordinates, which {work} needs. "
                "Use the store that it was shared from."
            )

    @property
    def ranks(self) -> UPath:
        """For each file of its results, this folder says where each test photo's truth was among the guesses."""
        return self.store.ranks / self.name

    @property
    def is_damaged(self) -> bool:
        return self.note("damaged").exists()

    def note(self, kind: Literal["held", "damaged", "peaks"]) -> UPath:
        """Give the file that says why it is held or damaged, or what the gates have to remember."""
        return self.folder / f"{kind}.json"

    @property
    def covariates(self) -> list[str]:
        """List the layers that a model of places reads: those that give a number anywhere, without Spark."""
        return [name for name, kind in self.layer_kinds.items() if kind != "polygons"]

    def config(self, overrides: Sequence[str] = (), recipe: str | None = None) -> Config:
        from divshift.config_file import adjust_config

        return adjust_config(self.manifest["config"], overrides, recipe)

"""Makes a release current, and keeps the history by which a rollback holds."""

from collections.abc import Collection

from divshift.errors import InputError, NotNow
from divshift.io import files
from divshift.store import own_files
from divshift.store.pointer import Pointer
from divshift.store.release import Release
from divshift.store.store import FORMAT, Store


def make_current(release: Release, seen: Pointer, going_back_from: Collection[Release] = ()) -> Release:
    """Make a release current.

    `seen` is the pointer as it was when the work began. A run that has moved it since is not overruled.
    """
    store = release.store
    if seen.release != release.name:
        left = [
            {
                "release": each.name,
                "name": files.locate(each.dump).name,
                "dump": each.dump_key,
                "tables": each.tables_key,
            }
            for each in going_back_from
        ]
        gone = {release.name, *(each.name for each in going_back_from)}
        published = [name for name in store.published(seen) if name not in gone]
        still_rolled_back = [each for each in seen.rolled_back if each["tables"] != release.tables_key]
        content = {
            "format": FORMAT,
            "release": release.name,
            "published": [*published, release.name],
            "rolled_back": [*still_rolled_back, *left],
        }
        if not seen.move(content):
            rival = store.release()
            if rival.manifest["key"] != release.manifest["key"]:
                raise InputError(
                    f"{store.root}: another run made {rival.name} current meanwhile. Both that and {release.name} "
                    f"are whole. To have the latter, run `divshift promote {release.name}`."
                )
            release = rival
    write_catalog(store)
    return release


def overrule(release: Release, seen: Pointer) -> Release:
    """Make an operator's choice current. `refresh` does not bring back the releases that it displaces."""
    store = release.store
    published = release.store.published(seen)
    if release.name in published:
        displaced = [store.release(name) for name in published[published.index(release.name) + 1 :]]
    else:
        displaced = [each for each in map(store.release, published) if each.dump_key == release.dump_key]
        displaced += [store.release(name) for name in published if name > release.name]
    return make_current(release, seen, {each.name: each for each in displaced}.values())


def why_rolled_back(release: Release, pointer: Pointer) -> str | None:
    """Say why a release counts as rolled back, if it does.

    Another config or DivShift may build a bad dump under another name, so the dump counts too.
    """
    current = release.store.current(pointer)
    has_current_tables = current is not None and current.tables_key == release.tables_key
    has_current_dump = current is not None and current.dump_key == release.dump_key
    for each in pointer.rolled_back:
        if each["tables"] == release.tables_key and not has_current_tables:
            return f"{each['release']}, which has the same tables, was rolled back"
        if each["dump"] == release.dump_key and not has_current_dump:
            return f"{each['release']}, which is of the same dump, was rolled back"
    return None


def write_catalog(store: Store) -> None:
    """Write the lists of the current release's files, and a copy of the pointer. A rival may publish meanwhile."""
    for _ in range(5):
        pointer = store.pointer()
        for name, table in store.release(pointer.release).tables.items():
            if not table.shared:
                listing = "".join(f"{path}\n" for path in own_files.parquet_files(table.folder))
                files.write_bytes(store.file_list(name) / "symlink.txt", listing.encode())
        files.write_json(store.pointer_copy, pointer.content)
        if store.pointer() == pointer:
            return
    raise NotNow(f"{store.root}: other runs keep changing its current release. Run this again.")

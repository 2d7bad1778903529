"""Where a release's patches are. Training has no GDAL and perhaps not their files, so `patches` leaves it a note."""

from upath import UPath

import divshift
from divshift import identity
from divshift.config import Patches
from divshift.errors import InputError
from divshift.identity import Decides
from divshift.io import files
from divshift.store import Release, shards


def patches_folder(release: Release, patches: Patches, sources: dict[str, list[str]]) -> UPath:
    """Name the folder of a set of patches. `sources` has the contents of each raster's files."""
    return release.shards / f"patches-{identity.digest(divshift.__version__, patches.key, sources)}"


def note_patches(release: Release, patches: Patches, folder: UPath, inputs: dict[str, str]) -> None:
    files.write_json(_note(release, patches), {"folder": folder.name, "inputs": inputs})


def find_patches(release: Release, patches: Patches) -> UPath:
    """Find the packed patches.

    It refuses those whose files have changed since, as far as this machine has those files.
    """
    note = files.read_json_if_there(_note(release, patches))
    if not note or not shards.finished_packs(release.shards / note["folder"]):
        raise InputError(f"{release.shards}: these patches are not packed. Run `divshift patches` to pack them.")
    at_hand = {path: contents for path, contents in note["inputs"].items() if files.locate(path).exists()}
    if changed := identity.changed(at_hand):
        raise InputError(f"{changed[0]}: it has changed since the patches were cut. Run `divshift patches` again.")
    return release.shards / note["folder"]


def _note(release: Release, patches: Patches) -> UPath:
    return release.shards / f"patches-{identity.digest(identity.settings(patches, Decides.PATCHES, places=True))}.json"

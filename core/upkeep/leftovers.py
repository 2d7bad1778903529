"""What killed and superseded work leaves in a store. It is known by having no marker while no other job runs."""

from upath import UPath

from divshift.io import files
from divshift.store import Store
from divshift.store.jobs import running_job


def unfinished_builds(store: Store) -> list[UPath]:
    """Releases with no manifest, and scans that are unfinished or superseded."""
    # The current release is no killed build, even if it has lost its manifest.
    current = store.pointer().release
    drafts = [draft for draft in store.drafts() if draft.name != current]
    return [*drafts, *(scan for scan in store.scans.glob("*") if not (scan / "counts.json").exists())]


def sweep(store: Store) -> None:
    """Remove those, unless another job may be using them."""
    # They are listed first. A job that begins later makes its own, and passes over these.
    found, this = unfinished_builds(store), running_job()
    if this and not this.others():
        # A job may have finished one and left in between.
        for folder in set(found) & set(unfinished_builds(store)):
            files.remove(folder)

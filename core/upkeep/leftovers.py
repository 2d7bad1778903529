"""What killed and superseded work leaves in a store. It is known by having no marker while no other job runs."""

from upath import UPath

from divshift.store import Store, own_files
from divshift.store.jobs import running_job


def unfinished_builds(store: Store) -> list[UPath]:
    """List releases with no manifest, audits that are unfinished, and scans that are unfinished or superseded."""
    # A release that has been current is no killed build, even if it has lost its manifest.
    pointer = store.pointer()
    rolled_back = (each["release"] for each in pointer.rolled_back)
    published = {pointer.release, *pointer.published, *rolled_back}
    drafts = [draft for draft in store.drafts() if draft.name not in published]
    scans = [scan for scan in own_files.folders(store.scans, own_files.ATTEMPT) if not (scan / "counts.json").exists()]
    return [*drafts, *store.unfinished_audits(), *scans]


def sweep(store: Store) -> None:
    """Remove the unfinished builds, unless another job may be using them."""
    # They are listed first. A job that begins later makes its own, and passes over these.
    found = unfinished_builds(store)
    this = running_job()
    if this and not this.others():
        # A job may have finished one and left in between.
        for folder in set(found) & set(unfinished_builds(store)):
            own_files.remove(folder)

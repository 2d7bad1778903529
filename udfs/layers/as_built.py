"""Opens a release's layers again, as long as they are what it was built from."""

from datetime import datetime

from divshift import identity
from divshift.errors import InputError
from divshift.store import Release
from divshift.udfs.layers.kind import Layer
from divshift.udfs.layers.layers import open_layers


def layers_as_built(release: Release, entry: str) -> list[Layer]:
    """Open the layers of one entry of the release's config."""
    opened = open_layers(entry, release.config().layers[entry])
    found = [layer for layer in opened if layer.name in release.layer_kinds]
    for layer in found:
        check_as_built(release, layer)
    return found


def check_as_built(release: Release, layer: Layer) -> None:
    if "tables_key" in release.manifest:
        now = identity.contents(layer.files())
        changed = [path for path, contents in now.items() if release.manifest["inputs"].get(path) != contents]
    else:  # Format 1 did not record its inputs' contents.
        built = datetime.fromisoformat(release.manifest["created"]).timestamp() + 1
        changed = [str(path) for path in layer.files() if path.stat().st_mtime > built]
    if changed:
        raise InputError(f"{changed[0]}: it has changed since {release.name} was built. Build again.")
